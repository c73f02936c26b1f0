"""Backtesting: predict at a past cutoff time, and score the predictions on the later events."""

import numpy as np

from hf_ltl.decoding.case_forecasts import compute_forecast
from hf_ltl.decoding.options import DEFAULT_HORIZON, DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.errors import InputError
from hf_ltl.evaluation.forecast_metrics import Metrics
from hf_ltl.evaluation.forecasts import score_forecast
from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.evaluation.worklist_metrics import score_worklist
from hf_ltl.logs import EventLog
from hf_ltl.logs.local_time import DAY, SECOND
from hf_ltl.logs.snapshot import Snapshot, create_snapshot, get_last_observation_times
from hf_ltl.options import format_option


def run_backtest(
    predictor: Predictor,
    log: EventLog,
    snapshot: Snapshot,
    finished: bool,
    options: DecodingOptions,
    progress: bool = False,
    train_cases: ObservedCases | None = None,
    horizon: int = DEFAULT_HORIZON,
) -> Metrics:
    """Score the forecast at a snapshot's cutoff time.

    Every case that had started is predicted. It was running if it has an event after the cutoff time, and it is
    censored if it is probably still running at the end of `log`. The F1 score omits a censored case with no such event.

    Args:
        predictor: The model and its rules.
        log: The full log, with the events after the cutoff time.
        snapshot: `log` truncated at the cutoff time.
        finished: Whether every case in `log` is known to be complete.
        options: The decoding options.
        progress: Whether to show a progress bar.
        train_cases: The events to fit the baseline on, none of them after the cutoff time. By default, `snapshot`'s.
        horizon: The microseconds within which the worklist's order and the workload are scored.

    Returns:
        The counts and F1 score for detecting running cases, and where they can be scored `remaining_time`, `risk`,
        `top_violations` and `workload`.

    Raises:
        InputError: If the model has no time features.
    """
    if predictor.feature_extractor.time_encoder is None:
        raise InputError(
            f"a backtest at {format_option('as_of', snapshot.as_of)} needs a model with time features, "
            "and this model was trained without them"
        )
    cutoff_time = snapshot.cutoff_time
    assert cutoff_time is not None
    cases = ObservedCases.from_log(log, None if finished else create_snapshot(log).cutoff_time)
    cases = cases.select(snapshot.case_indices)
    context = predictor.create_context(snapshot.log, cutoff_time, horizon=horizon)
    forecast = compute_forecast(predictor, context, options, progress)

    last_times = get_last_observation_times(cases.log)
    was_running = last_times > cutoff_time
    is_outcome_known = was_running | ~cases.is_running
    is_predicted_running = is_outcome_known & (forecast.running_probabilities > 0.5)
    true_positive_count = int((was_running & is_predicted_running).sum())
    predicted_count = int(is_predicted_running.sum())
    running_count = int(was_running.sum())
    metrics: Metrics = {
        "as_of": snapshot.as_of,
        "cases": len(snapshot.log),
        "running": running_count,
        "found": predicted_count,
        "rightly_found": true_positive_count,
        "f1": 2 * true_positive_count / (predicted_count + running_count) if predicted_count + running_count else None,
        "censored": int(cases.is_running.sum()),
        "left_out": int(cases.is_running.sum()),
    }

    times = np.full(len(snapshot.log), cutoff_time)
    if context.time_resolution_seconds > 1:  # In a date-only log, a forecast counts from the start of the local day.
        times -= (cutoff_time + snapshot.utc_offset_minutes * 60 * SECOND) % DAY
    true_seconds = np.where(was_running, (last_times - times) / SECOND, np.nan)
    train_cases = train_cases or ObservedCases.from_log(snapshot.log, cutoff_time)
    case_indices = np.arange(len(snapshot.log))
    metrics |= score_forecast(predictor, context, forecast, times, true_seconds, cases, case_indices, train_cases)
    if "remaining_time" in metrics:
        metrics["remaining_time"]["cases"] = metrics["remaining_time"]["count"]
    return metrics | score_worklist(context, forecast, cases, was_running)
