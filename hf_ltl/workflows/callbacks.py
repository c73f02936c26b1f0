"""The trainer callbacks of the `train` workflow."""

from typing import Any

from transformers import EarlyStoppingCallback, TrainerCallback

from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.evaluation.budget import MONITORING_BUDGET
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import score_decoder
from hf_ltl.logs import EventLog
from hf_ltl.progress import create_progress_bar

_LOSS_LABELS = {"cross_entropy": "cross-entropy", "logic_loss": "logic", "eval_loss": "validation"}


class ProgressBarCallback(TrainerCallback):
    """Shows a progress bar with the latest losses on standard error."""

    def __init__(self, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        self.losses: dict[str, str] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_visible = self.is_enabled and state.is_world_process_zero
        self.bar = create_progress_bar("Training", "step", state.max_steps, is_visible, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        self.losses |= {label: f"{logs[name]:.3f}" for name, label in _LOSS_LABELS.items() if name in logs}
        self.bar.set_postfix(self.losses, refresh=False)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()


class SampledComplianceCallback(TrainerCallback):
    """Logs the compliance and similarity of unconstrained samples, which show the effect of the logic loss."""

    def __init__(self, trainer: Any, predictor: Predictor, log: EventLog) -> None:
        self.trainer = trainer
        self.decoder = predictor.decoder
        self.log = log
        self.protocol = MONITORING_BUDGET.limit_prefixes(Protocol(), log.traces, predictor.model)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        scores = score_decoder(self.decoder, self.log, self.protocol, DecodingOptions("sample", enforce=False))
        self.trainer.log({f"sampled_{name}": scores.mean(name) for name in ("compliance", "similarity")})
        sampled_entry = state.log_history.pop()
        state.log_history[-1] |= sampled_entry  # The history has one entry for each evaluation.


class TolerantEarlyStoppingCallback(EarlyStoppingCallback):
    """A loss within `relative_tolerance` of the best resets the patience counter, and makes the final step the best.

    The validation loss is noisy. An earlier checkpoint with a marginally lower loss was saved at a higher learning
    rate, and its inter-event times and probabilities are less accurate.
    """

    def __init__(self, early_stopping_patience: int, relative_tolerance: float) -> None:
        super().__init__(early_stopping_patience)
        self.relative_tolerance = relative_tolerance

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint stores to restore this callback."""
        arguments = {
            "early_stopping_patience": self.early_stopping_patience,
            "relative_tolerance": self.relative_tolerance,
        }
        return super().state() | {"args": arguments}

    def check_metric_value(self, args: Any, state: Any, control: Any, metric_value: float) -> None:
        super().check_metric_value(args, state, control, metric_value)
        if state.best_metric is not None and metric_value < (1 + self.relative_tolerance) * state.best_metric:
            self.early_stopping_patience_counter = 0
            if control.should_save and state.global_step >= state.max_steps:
                state.best_global_step = state.global_step
