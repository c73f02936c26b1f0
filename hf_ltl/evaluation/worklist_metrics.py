"""What a backtest shows about the worklist: the violations at its top, and the workload beside what followed."""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.case_forecasts import CaseForecasts
from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.workload import summarize_workload
from hf_ltl.evaluation.forecast_metrics import Metrics
from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.logic.monitor.horizon import find_lost_by
from hf_ltl.logs.arrays import to_arrow
from hf_ltl.logs.calendars import NEVER
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.snapshot import get_last_observation_times

TOP_COUNT = 20
_MIN_SCORED_COUNT = 5  # The interval of a smaller expected count is a few whole numbers, which cover far more than 80%.


def score_worklist(
    context: PredictionContext, forecast: CaseForecasts, cases: ObservedCases, was_running: NDArray[np.bool_]
) -> Metrics:
    """Score the order of the worklist and the workload.

    Args:
        context: The cases at the cutoff time, with a horizon.
        forecast: Their forecast.
        cases: The same cases with their later events.
        was_running: `(num_cases,)` whether each has a later event.

    Returns:
        `workload`, and with rules `top_violations`. Nothing if the log ends within the horizon.
    """
    assert context.horizon and context.cutoff_time is not None and cases.log.times is not None
    end_time = context.cutoff_time + context.horizon
    last_times = get_last_observation_times(cases.log)
    if end_time > (cases.end_time or NEVER):
        return {}
    is_newly_lost = np.zeros((len(cases.log), len(context.rules)), bool)
    metrics: Metrics = {}
    if len(context.rules):
        is_newly_lost = find_lost_by(context.rules, cases.log, np.full(len(cases.log), end_time), ~cases.is_running)
        is_newly_lost &= ~context.prefix_verdicts.lost & (
            was_running[:, None] | (context.prefix_verdicts.due != NO_TIME)
        )
        metrics["top_violations"] = _count_top_violations(context, forecast, is_newly_lost.any(axis=1))

    is_in_horizon = (cases.log.times > context.cutoff_time) & (cases.log.times <= end_time)
    value_counts = cases.log.activities.filter(to_arrow(is_in_horizon)).value_counts().to_pylist()
    event_counts = {entry["values"]: entry["counts"] for entry in value_counts}
    workload = summarize_workload(context, forecast.workload_moments)
    pairs = [
        (workload["completions"], np.count_nonzero(was_running & (last_times <= end_time) & ~cases.is_running)),
        *zip(workload["violations"].values(), is_newly_lost[was_running].sum(axis=0), strict=False),
        *((entry, event_counts.get(name, 0)) for name, entry in workload["activities"].items()),
    ]
    is_covered = [
        entry["low"] <= count <= entry["high"] for entry, count in pairs if entry["expected"] >= _MIN_SCORED_COUNT
    ]
    metrics["workload"] = {
        "horizon_seconds": workload["horizon_seconds"],
        "completions": workload["completions"] | {"actual": int(pairs[0][1])},
        "intervals": len(is_covered),
        "covered": int(sum(is_covered)),
    }
    return metrics


def _count_top_violations(
    context: PredictionContext, forecast: CaseForecasts, is_violating: NDArray[np.bool_]
) -> Metrics:
    """Count the cases that lose a rule within the horizon, among the first of the worklist under three orders."""
    verdicts = context.prefix_verdicts
    due_times = np.where(verdicts.open & (verdicts.due != NO_TIME), verdicts.due, NEVER).min(axis=1)
    listed = np.flatnonzero(forecast.running_probabilities > 0.5)
    sort_keys = {  # The last key is the primary one.
        "horizon_risk": (due_times, -forecast.overall_risks, -forecast.horizon_risks),
        "overall_risk": (-forecast.overall_risks,),
        "nearest_due": (due_times,),
    }
    counts = {
        name: int(is_violating[listed[np.lexsort([key[listed] for key in keys])[:TOP_COUNT]]].sum())
        for name, keys in sort_keys.items()
    }
    return {"top": TOP_COUNT, "listed": len(listed), "total": int(is_violating[listed].sum()), **counts}
