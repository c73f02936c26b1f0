"""Atomic checkpoints, and deterministic resumption from them."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from transformers import EarlyStoppingCallback, TrainerCallback
from transformers.trainer_jit_checkpoint import JITCheckpointCallback

from hf_ltl.errors import InputError
from hf_ltl.models.checked_trainer import CheckedTrainer
from hf_ltl.storage.checkpoints import (
    TRAINER_STATE_NAME,
    find_latest_checkpoint,
    get_checkpoint_path,
    list_checkpoints,
    publish_checkpoint,
    verify_checkpoint,
)
from hf_ltl.storage.lock import lock_directory
from hf_ltl.storage.staging import discard_directory, open_staging_directory
from hf_ltl.training.termination import handle_sigterm

# A checkpoint's model files have any adapters merged in, so a run resumes from this file.
_TRAINING_WEIGHTS_FILE = "training_weights.safetensors"
_INTERVAL_NAMES = ("logging_steps", "eval_steps", "save_steps")


@contextmanager
def override_attribute(instance: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute within the block. Some methods of `Trainer` take their input only from its attributes."""
    original_value = getattr(instance, name)
    setattr(instance, name, value)
    try:
        yield
    finally:
        setattr(instance, name, original_value)


class _CheckpointRotationCallback(TrainerCallback):
    """Rotates checkpoints during one `train` call. `Trainer` would delete any directory with a checkpoint's name."""

    def __init__(self, resume_path: Path | None, save_total_limit: int | None) -> None:
        self.resume_path = resume_path
        self.save_total_limit = save_total_limit or 0

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Update `best_model_checkpoint`, which is stale if `output_dir` or the working directory has changed."""
        if self.resume_path is None:
            return
        best_path = get_checkpoint_path(self.resume_path.parent, state.best_global_step)
        if best_path.is_dir():
            state.best_model_checkpoint = str(best_path)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._rotate_checkpoints(args, {state.global_step, state.best_global_step or state.global_step})

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.save_total_limit == 1 and state.best_model_checkpoint:
            self._rotate_checkpoints(args, {state.best_global_step})

    def _rotate_checkpoints(self, args: Any, protected_steps: set[int]) -> None:
        """Delete the oldest checkpoints beyond `save_total_limit`, except those at `protected_steps`."""
        if self.save_total_limit <= 0 or not args.should_save:
            return
        output_directory = Path(args.output_dir)
        protected_paths = {get_checkpoint_path(output_directory, step) for step in protected_steps}
        other_paths = set(list_checkpoints(output_directory)) - protected_paths
        newest_first = sorted(other_paths, key=lambda path: -path.stat().st_mtime_ns)
        keep_count = max(self.save_total_limit - len(protected_steps), 0)
        for checkpoint in newest_first[keep_count:]:
            discard_directory(checkpoint)


class ResumableTrainer(CheckedTrainer):
    """Writes checkpoints through a staging directory. `Trainer` writes in place, and could resume from partial ones."""

    is_saving_checkpoint = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if jit_callback := self.pop_callback(JITCheckpointCallback):
            jit_callback.on_train_end(self.args, self.state, self.control)  # restores the previous SIGTERM handler

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Train, and lock `output_dir` if checkpoints are written to it.

        Args:
            resume_from_checkpoint: A checkpoint's path, or True for the latest checkpoint in `output_dir`.
            trial: The trial of a hyperparameter search, whose checkpoints go to a subdirectory of `output_dir`.
            *args: Passed to `Trainer.train`.
            **kwargs: Passed to `Trainer.train`.

        Returns:
            The `TrainOutput` of `Trainer.train`.

        Raises:
            InputError: If the checkpoint is missing or corrupt, or another run holds the lock.
            Terminated: If `enable_jit_checkpoint` is set and the process receives SIGTERM.
        """
        output_directory = Path(super()._get_output_dir(trial))
        with ExitStack() as stack:
            if trial is not None:
                stack.enter_context(override_attribute(self.args, "output_dir", str(output_directory)))
                for name in _INTERVAL_NAMES:  # They are converted to steps, of which the next trial may have more.
                    stack.enter_context(override_attribute(self.args, name, getattr(self.args, name)))
            if self.is_world_process_zero() and (self.args.save_strategy != "no" or self.args.enable_jit_checkpoint):
                stack.enter_context(lock_directory(output_directory))
            if resume_from_checkpoint is True:
                resume_from_checkpoint = find_latest_checkpoint(output_directory)
                if not resume_from_checkpoint:
                    raise InputError(f"there is no checkpoint to resume from in {output_directory}")
            resume_path = Path(resume_from_checkpoint) if resume_from_checkpoint else None
            if resume_path:
                verify_checkpoint(resume_path)
            rotation_callback = _CheckpointRotationCallback(resume_path, self.args.save_total_limit)
            self.add_callback(rotation_callback)
            stack.callback(self.remove_callback, rotation_callback)
            stack.enter_context(override_attribute(self.args, "save_total_limit", None))
            if self.args.enable_jit_checkpoint:
                stack.enter_context(handle_sigterm(self))
            return super().train(resume_path and str(resume_path), trial, *args, **kwargs)

    def _get_output_dir(self, trial: Any) -> str:
        return self.args.output_dir  # `train` has set it to the trial's.

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Convert fractional intervals to steps, or on resuming `Trainer` would warn that they have changed."""
        values = super().set_initial_training_values(args, dataloader)
        max_steps = values[-1]
        for name in _INTERVAL_NAMES:
            interval = getattr(args, name) or 0
            if 0 < interval < 1:
                setattr(args, name, math.ceil(interval * max_steps))
        return values

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        output_directory = Path(self.args.output_dir)
        step = self.state.global_step
        with open_staging_directory(output_directory) as staging_directory:
            if self.args.should_save:
                discard_directory(staging_directory)
            self.accelerator.wait_for_everyone()
            with (
                override_attribute(self.args, "output_dir", str(staging_directory)),
                override_attribute(self, "is_saving_checkpoint", True),
            ):
                super()._save_checkpoint(model, trial)
            if self.state.best_global_step == step:
                self.state.best_model_checkpoint = str(get_checkpoint_path(output_directory, step))
            self.accelerator.wait_for_everyone()  # each rank adds its random state
            if self.args.should_save:
                staged_checkpoint = get_checkpoint_path(staging_directory, step)
                self.state.save_to_json(str(staged_checkpoint / TRAINER_STATE_NAME))
                needs_best_checkpoint = self.args.load_best_model_at_end and self.state.best_model_checkpoint
                best_step = self.state.best_global_step if needs_best_checkpoint else None
                publish_checkpoint(staged_checkpoint, output_directory, best_step)
            self.accelerator.wait_for_everyone()
        self.accelerator.wait_for_everyone()  # otherwise a slow rank could delete the next staging directory

    def write_training_weights(self, checkpoint: Path) -> None:
        """Write all of the model's weights to `checkpoint` as they are trained, for resuming."""
        weights = {name: tensor.cpu().contiguous().clone() for name, tensor in self.model.state_dict().items()}
        save_file(weights, checkpoint / _TRAINING_WEIGHTS_FILE)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        path = Path(resume_from_checkpoint, _TRAINING_WEIGHTS_FILE)
        if not path.exists():
            raise InputError(
                f"cannot resume from {resume_from_checkpoint}: an earlier release wrote it. It still opens as a model, "
                "which you can fine-tune"
            )
        weights = load_file(path)
        shapes = {name: tensor.shape for name, tensor in weights.items()}
        if shapes != {name: tensor.shape for name, tensor in self.model.state_dict().items()}:
            raise InputError(
                f"cannot resume from {resume_from_checkpoint}: its sizes, inputs or adapters differ from the model's"
            )
        self.model.load_state_dict(weights)

    def _load_best_model(self) -> None:
        self._load_from_checkpoint(self.state.best_model_checkpoint)

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        """Skip the epoch if training is finished. Resumed from its final checkpoint, `Trainer` would take a step."""
        has_stopped_early = any(
            callback.early_stopping_patience_counter >= callback.early_stopping_patience
            for callback in self.callback_handler.callbacks
            if isinstance(callback, EarlyStoppingCallback)
        )
        if self.state.global_step and (has_stopped_early or self.state.global_step >= self.state.max_steps):
            self.control.should_training_stop = True
        else:
            super()._run_epoch(*args, **kwargs)
