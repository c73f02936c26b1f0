"""The prediction keys that take further forecasts: `risk_factors` and `change`."""

from collections.abc import Sequence
from itertools import compress

from hf_ltl.decoding.case_forecasts import compute_forecast
from hf_ltl.decoding.comparisons import classify_change
from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Prediction, Predictor
from hf_ltl.decoding.risk_factors import explain_risks
from hf_ltl.errors import InputError
from hf_ltl.logs.snapshot import LAST_EVENT, AsOf, Snapshot, create_snapshot
from hf_ltl.options import format_option


def add_risk_factors(
    predictor: Predictor,
    context: PredictionContext,
    case_indices: Sequence[int],
    predictions: Sequence[Prediction],
    options: DecodingOptions,
) -> None:
    """Add `risk_factors` to the predictions of `case_indices`. It is empty for a case that has probably ended."""
    is_explained = [
        prediction["running_probability"] > 0.5 and prediction["overall_risk"] is not None for prediction in predictions
    ]
    factors = iter(explain_risks(predictor, context, list(compress(case_indices, is_explained)), options))
    for prediction, has_factors in zip(predictions, is_explained, strict=True):
        prediction["risk_factors"] = next(factors) if has_factors else []


def create_earlier_snapshot(snapshot: Snapshot, since: AsOf) -> Snapshot:
    """Truncate `snapshot` at `since`.

    Raises:
        InputError: If `since` is no time before the cutoff time of `snapshot`.
    """
    if snapshot.cutoff_time is None or since == LAST_EVENT:
        raise InputError(
            f"{format_option('since')} takes a time, and needs a model with times and a common cutoff time: "
            f"{format_option('as_of')} must not be {LAST_EVENT!r}"
        )
    earlier_snapshot = create_snapshot(snapshot.log, since, option="since", may_be_empty=True)
    if earlier_snapshot.cutoff_time is None or earlier_snapshot.cutoff_time >= snapshot.cutoff_time:
        raise InputError(f"{format_option('since', str(since))} must be before the cutoff time, {snapshot.as_of}")
    return earlier_snapshot


def add_changes(
    predictor: Predictor,
    earlier_snapshot: Snapshot,
    assume_running: bool,
    predictions: Sequence[Prediction],
    options: DecodingOptions,
) -> None:
    """Add `change` and `previous_overall_risk` to `predictions`, against a forecast from `earlier_snapshot`."""
    for prediction in predictions:
        prediction |= {"change": "new", "previous_overall_risk": None}
    if not len(earlier_snapshot.log):
        return
    context = predictor.create_context(earlier_snapshot.log, earlier_snapshot.cutoff_time, assume_running, None)
    risks = compute_forecast(predictor, context, options).overall_risks.round(6).tolist()
    is_known = predictor.has_forecast & ~context.is_risk_unknown.any(axis=1)
    for row, case_index in enumerate(earlier_snapshot.case_indices.tolist()):
        prediction = predictions[case_index]
        risk = risks[row] if is_known[row] else None
        lost_rules = set(compress(predictor.rules.names, context.prefix_verdicts.lost[row]))
        if prediction["running_probability"] < 0.5 and not risk:  # An ended case's open rules are reported as lost.
            lost_rules.update(compress(predictor.rules.names, ~context.is_satisfied[row]))
        prediction["change"] = classify_change(prediction, risk, lost_rules, options.num_samples)
        prediction["previous_overall_risk"] = risk
