"""Fault injection: runs a function in a child process, and injects a fault at a chosen operation.

An operation is a module's forward pass or a file operation. Counting them, unlike a timer, is deterministic.
"""

import os
import resource
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from torch.nn.modules.module import register_module_forward_hook

_FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree")

_process_context = get_context("forkserver")  # child processes start with the slow imports done
_process_context.set_forkserver_preload(["hf_ltl.workflows.train", "transformers.models.gpt2.modeling_gpt2", "pytest"])


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def send_sigint():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring it
    signal.raise_signal(signal.SIGINT)


def send_sigterm():
    signal.raise_signal(signal.SIGTERM)


def fill_disk():
    """From now on, the system refuses to let a file grow past a few bytes."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))


def run_with_fault(function, directory, inject_fault=None, operation_index=None):
    """Return the result of `function()`, and its operations: "forward", or an audit event and a path in `directory`."""
    with ProcessPoolExecutor(1, _process_context) as pool:
        return pool.submit(_run_in_child, function, str(directory), inject_fault, operation_index).result()


def _run_in_child(function, directory, inject_fault, operation_index):
    operations = []

    def record_operation(operation):
        operations.append(operation)
        if len(operations) - 1 == operation_index:
            inject_fault()

    def on_event(event, args):
        # A tree is deleted by names that are relative to an open directory descriptor.
        if event in _FILE_EVENTS and (str(args[0]).startswith(directory) or (event == "os.remove" and args[1] >= 0)):
            record_operation(f"{event} {str(args[0]).removeprefix(directory)}")

    sys.addaudithook(on_event)
    register_module_forward_hook(lambda *_: record_operation("forward"))
    return function(), operations
