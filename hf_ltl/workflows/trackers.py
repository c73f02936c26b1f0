"""Experiment trackers that stay open after training, until they have the test figures."""

from collections.abc import Iterator, Mapping
from typing import Any

from transformers.integrations import get_reporting_integration_callbacks


class Trackers:
    """Postpones `on_train_end` of the callbacks that `report_to` has added, at which most of them end their run."""

    def __init__(self) -> None:
        self._trainer: Any = None
        self._callbacks: list[Any] = []

    def attach(self, trainer: Any) -> None:
        """Take over the trackers of `trainer`, before it trains."""
        tracker_classes = tuple(get_reporting_integration_callbacks(trainer.args.report_to))
        self._trainer = trainer
        self._callbacks = [
            callback for callback in trainer.callback_handler.callbacks if isinstance(callback, tracker_classes)
        ]
        for callback in self._callbacks:
            callback.on_train_end = lambda *_, **__: None

    def log_test_metrics(self, metrics: Mapping[str, Any]) -> None:
        """Send every number in the nested `metrics`, under a key such as `test_remaining_time_coverage`."""
        if self._callbacks:
            self._trainer.log(dict(_iter_numbers(metrics, "test")))

    def close(self) -> None:
        """Let each tracker end its run."""
        trainer = self._trainer
        for callback in self._callbacks:
            del callback.on_train_end
            callback.on_train_end(
                trainer.args,
                trainer.state,
                trainer.control,
                model=trainer.model,
                processing_class=trainer.processing_class,
            )


def _iter_numbers(metrics: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        if isinstance(value, Mapping) and name not in ("options", "costliest_rules"):
            yield from _iter_numbers(value, f"{prefix}_{name}")
        elif isinstance(value, int | float):
            yield f"{prefix}_{name}", float(value)
