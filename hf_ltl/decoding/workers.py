"""Decoding of independent batches in forked worker processes.

A decoding step consists of many small operations, which torch's threads hardly speed up. One single-threaded process
for each of those threads does.
"""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.utils.data import DataLoader

from hf_ltl.errors import InputError

_MIN_BATCH_COUNT = 4  # With fewer, starting the workers costs about what they save.
_MAX_WORKER_COUNT = 8  # Each holds the samples of one batch in memory.


def map_batches[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch], device: torch.device
) -> Iterator[tuple[Batch, Result]]:
    """Apply `function` to each batch, in worker processes where that is safe and faster.

    Args:
        function: Its results must be picklable, and its side effects may be lost.
        batches: The last should be the smallest. It is processed first, so that the workers inherit the caches.
        device: The device that `function` computes on.

    Yields:
        Each batch with its result, in an unspecified order.
    """
    worker_count = min(torch.get_num_threads(), len(batches) - 1, _MAX_WORKER_COUNT)
    if worker_count < 2 or len(batches) < _MIN_BATCH_COUNT or not _can_fork(device):
        yield from ((batch, function(batch)) for batch in batches)
        return

    def run_batch(index: int) -> Result | InputError:
        try:
            return function(batches[index])
        except InputError as error:  # `DataLoader` would replace its message with a traceback.
            return error

    yield batches[-1], function(batches[-1])
    loader: DataLoader = DataLoader(
        range(len(batches) - 1),  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=run_batch,  # type: ignore[arg-type]
        num_workers=worker_count,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # Otherwise it would advance the global random state.
    )
    for batch, result in zip(batches, loader, strict=False):
        if isinstance(result, InputError):
            raise result
        yield batch, result


def _can_fork(device: torch.device) -> bool:
    """Another thread of the program, as in a server, might hold a lock that no worker could then acquire."""
    is_only_thread = all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate())
    is_main_thread = threading.current_thread() is threading.main_thread()
    can_have_children = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return device.type == "cpu" and can_have_children and is_main_thread and is_only_thread
