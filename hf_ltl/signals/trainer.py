"""A `Trainer` that adds a `SignalLoss` on the model's trajectories to the model's loss."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.trainer import TRAINING_ARGS_NAME
from transformers.trainer_pt_utils import find_batch_size

from hf_ltl.errors import InputError
from hf_ltl.models.checked_trainer import CheckedTrainer
from hf_ltl.signals.loss import SignalLoss


class SignalTrainer(CheckedTrainer):
    """Minimizes the model's loss + `signal_weight` × the mean of `signal_loss`.

    The model must return `loss` and `trajectories`, [batch, time, dimensions]. If trajectories are padded, the dataset
    must have a `lengths` column.

    Args:
        *args: Passed to `transformers.Trainer`.
        signal_loss: The loss to apply to the trajectories.
        signal_names: The signal name of each dimension of `trajectories`, in order.
        signal_weight: The weight of the signal loss.
        **kwargs: Passed to `transformers.Trainer`.

    Raises:
        InputError: If `signal_names` is not a list of distinct names, if it lacks a signal of the formula, or if
            `signal_weight` is negative or not finite.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        *args: Any,
        signal_loss: SignalLoss,
        signal_names: Sequence[str],
        signal_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        if isinstance(signal_names, str) or len(set(signal_names)) < len(signal_names):
            raise InputError(f'signal_names must be a list of distinct names, as in ["x", "y"], not {signal_names!r}')
        missing_names = [name for name in signal_loss.signal_names if name not in signal_names]
        if missing_names:
            raise InputError(
                f"the formula needs the signal {missing_names[0]!r}, but signal_names is {list(signal_names)}"
            )
        if not 0 <= signal_weight < math.inf:
            raise InputError(f"signal_weight must be a finite number, 0 or more, not {signal_weight!r}")
        super().__init__(*args, **kwargs)
        self.signal_loss = signal_loss
        self.signal_names = tuple(signal_names)
        self.signal_weight = signal_weight
        self._model_accepts_lengths = "lengths" in inspect.signature(self.model.forward).parameters
        self._num_examples_in_update = 0

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: torch.device) -> tuple[list, Any]:
        """Fetch the batches of one optimizer update as `Trainer` does, and record their number of examples."""
        batches, num_items = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._num_examples_in_update = sum(map(find_batch_size, batches))
        return batches, num_items

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor | tuple[Tensor, Any]:
        """Compute the combined loss of one batch. In training it is already scaled for gradient accumulation.

        Args:
            model: The model to call.
            inputs: The model's keyword arguments, and optionally `lengths`, [batch].
            return_outputs: Whether to return the model's outputs too.
            num_items_in_batch: The number of labels in the whole optimizer update, as in `Trainer`.

        Returns:
            The scalar loss, or `(loss, outputs)` if `return_outputs` is true.

        Raises:
            InputError: If the model returns no `trajectories` of shape [batch, time, len(signal_names)].
        """
        model_inputs = {key: value for key, value in inputs.items() if key != "lengths" or self._model_accepts_lengths}
        model_loss, outputs = super().compute_loss(model, model_inputs, True, num_items_in_batch)
        signal_losses = self.signal_loss(self._extract_signals(outputs), inputs.get("lengths"))
        # Weighting each mean by its batch's fraction of the update keeps accumulation exact with a short last batch.
        batch_fraction = 1.0
        if model.training and self._num_examples_in_update:
            batch_fraction = len(signal_losses) / self._num_examples_in_update
        is_scaled = (self.model_accepts_loss_kwargs and num_items_in_batch is not None) or self.compute_loss_func
        if not is_scaled:
            model_loss = batch_fraction * model_loss
        loss = model_loss + batch_fraction * self.signal_weight * signal_losses.mean()
        return (loss, outputs) if return_outputs else loss

    def _extract_signals(self, outputs: Any) -> dict[str, Tensor]:
        """Split the trajectories in `outputs` into a [batch, time] tensor per signal name."""
        trajectories = outputs.get("trajectories") if isinstance(outputs, Mapping) else None
        if trajectories is None:
            actual = f"the keys {list(outputs)}" if isinstance(outputs, Mapping) else type(outputs).__name__
            raise InputError(
                f'the model must return a dict or a ModelOutput with "trajectories" in it, but returned {actual}'
            )
        if trajectories.shape[2:] != (len(self.signal_names),):
            raise InputError(
                f"the model's trajectories have shape {list(trajectories.shape)}, but signal_names "
                f"{list(self.signal_names)} needs [batch, time, {len(self.signal_names)}]"
            )
        return dict(zip(self.signal_names, trajectories.unbind(dim=2), strict=True))

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """Save, then delete the pickled arguments: they include the Hub token, and `Trainer` uploads the directory."""
        super()._save(output_dir, state_dict)
        if self.args.should_save:
            Path(output_dir or self.args.output_dir, TRAINING_ARGS_NAME).unlink()

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Do nothing: `Trainer` would upload the pickled arguments. Only the final model is pushed."""

    def _set_signature_columns_if_needed(self) -> None:
        """Keep `lengths`. `Trainer` drops columns that the model does not accept, and the loss would read padding."""
        super()._set_signature_columns_if_needed()
        if "lengths" not in self._signature_columns:
            self._signature_columns.append("lengths")
