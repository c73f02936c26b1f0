"""`enable_jit_checkpoint`: save a checkpoint and stop training on SIGTERM."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

from hf_ltl.errors import Terminated


class _SigtermCallback(TrainerCallback):
    """Replaces `JITCheckpointCallback`, which may save during a step, and then lets `train` return normally."""

    def __init__(self, accelerator: Any) -> None:
        self.accelerator = accelerator
        self.is_signal_received = False
        self.should_terminate = False

    def on_signal(self, *_: Any) -> None:
        self.is_signal_received = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.epoch.is_integer():  # at the end of an epoch, its evaluation must run first
            self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        signal_flag = torch.tensor(int(self.is_signal_received), device=args.device)
        self.should_terminate = bool(self.accelerator.reduce(signal_flag, "sum"))  # all ranks stop at the same step
        control.should_save |= self.should_terminate

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.should_terminate:
            raise Terminated(128 + signal.SIGTERM)


@contextmanager
def handle_sigterm(trainer: Trainer) -> Iterator[None]:
    """Within the block, make SIGTERM save a checkpoint at the end of the step, and then raise `Terminated`."""
    callback = _SigtermCallback(trainer.accelerator)
    trainer.add_callback(callback)
    previous_handler = signal.signal(signal.SIGTERM, callback.on_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        trainer.remove_callback(callback)
