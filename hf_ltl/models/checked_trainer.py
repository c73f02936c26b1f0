"""The base class of this package's trainers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from transformers import Trainer
from transformers.trainer_utils import has_length

from hf_ltl.errors import InputError
from hf_ltl.options import format_option


class CheckedTrainer(Trainer):
    """A `Trainer` that rejects a data loader without batches, and whose evaluation leaves the weights unrounded."""

    def get_train_dataloader(self) -> Any:
        """Return the training data loader.

        Raises:
            InputError: If it has no batch, in which case `Trainer` would finish without a step.
        """
        dataloader = super().get_train_dataloader()
        self._check_has_batches(dataloader, "per_device_train_batch_size")
        return dataloader

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Evaluate as `Trainer` does, and undo the cast that `bf16_full_eval` and `fp16_full_eval` make in place.

        Raises:
            InputError: If `dataloader` has no batch.
        """
        self._check_has_batches(dataloader, "per_device_eval_batch_size")
        if self.is_in_train or not (self.args.bf16_full_eval or self.args.fp16_full_eval):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        with _preserve_tensors(self.model):
            return super().evaluation_loop(dataloader, *args, **kwargs)

    def _check_has_batches(self, dataloader: Any, batch_size_name: str) -> None:
        if not has_length(dataloader) or len(dataloader):
            return
        row_count = len(dataloader.dataset)
        if not row_count:
            raise InputError("the dataset is empty, so there is no batch to train or evaluate on")
        drop_last_option = format_option("dataloader_drop_last")
        batch_size_option = format_option(batch_size_name, getattr(self.args, batch_size_name))
        raise InputError(
            f"{drop_last_option} leaves no batch: the dataset has {row_count:,} rows, too few for {batch_size_option} "
            f"with world_size={self.args.world_size}. Lower {format_option(batch_size_name)}, or disable "
            f"{drop_last_option}"
        )


@contextmanager
def _preserve_tensors(model: nn.Module) -> Iterator[None]:
    """Restore the parameters and buffers that `model.to` replaces inside the block."""
    parameters = [(parameter, parameter.data) for parameter in model.parameters()]
    buffers = dict(model.named_buffers(remove_duplicate=False))
    try:
        yield
    finally:
        for parameter, data in parameters:
            parameter.data = data
        for path, buffer in buffers.items():
            module_path, _, name = path.rpartition(".")
            setattr(model.get_submodule(module_path), name, buffer)
