"""Checks that a model is compatible with the rules and the log of a prediction."""

import numpy as np

from hf_ltl.decoding.context import PredictionContext
from hf_ltl.errors import LogError, RuleError
from hf_ltl.forecast.attributes import AttributeUse, get_attribute_uses, get_event_column, has_numeric_type
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.forecast.variability import needs_forecast
from hf_ltl.logic.monitor.hints import iter_zone_hints
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog
from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.options import format_option

_MIN_KNOWN_EVENT_FRACTION = 0.2  # Of a log's events, those whose activity the model knows.


def check_rules(rules: Rules, feature_extractor: EventFeatureExtractor, log: EventLog | None = None) -> None:
    """Check that the model can sample the future times and attribute values that the rules read.

    Args:
        rules: The rules.
        feature_extractor: The model's feature extractor.
        log: The log to predict on, if known. Its attributes may vary where those of the training log did not.

    Raises:
        RuleError: If the model reads no times, does not forecast a required attribute, or forecasts as a category one
            that the rules compare by order.
    """
    if rules.uses_times and feature_extractor.time_encoder is None:
        raise RuleError(
            "the rules have deadlines, and this model reads no times. "
            f"Train again, on a log with times and without {format_option('activities_only')}"
        )
    sampled_attributes = [attribute.name for attribute in feature_extractor.forecast_attributes]
    for name in dict.fromkeys(name for rule in rules.mp_declare_constraints.values() for name in rule.attributes):
        can_change = name in feature_extractor.changing_attributes or (log is not None and needs_forecast(log, name))
        if can_change and name not in sampled_attributes:
            raise RuleError(
                f"the rules read {name!r} at future events, which this model cannot forecast. "
                f"Train again, with these rules or with {name!r} in {format_option('attribute')}"
            )
    if log is None:
        return
    uses = get_attribute_uses(rules.members)
    for attribute in feature_extractor.forecast_attributes:
        is_ordered = uses.get(attribute.name, AttributeUse()).is_ordered
        if is_ordered and not attribute.is_numeric and has_numeric_type(get_event_column(log, attribute.name)):
            raise RuleError(
                f"the rules compare {attribute.name!r} as a number, but this model forecasts it as a category. "
                "Train again, with these rules"
            )


def check_log(context: PredictionContext) -> list[str]:
    """Check that a log matches the model and the rules.

    Args:
        context: The log, the rules and the model's feature extractor.

    Returns:
        Warnings, for example that the log lacks features that the model reads.

    Raises:
        LogError: If the model knows too few of the log's activities, as for the log of another process.
        RuleError: If the rules read what the log lacks, or as for `check_rules`.
    """
    log = context.log
    feature_extractor = context.feature_extractor
    activity_names, activity_indices = encode_dictionary(log.activities)
    is_known = np.isin(activity_names.to_pylist(), feature_extractor.activities)[activity_indices]
    if len(is_known) and is_known.mean() < _MIN_KNOWN_EVENT_FRACTION:
        raise LogError(
            f"this seems to be the wrong log: the model knows the activity of only {is_known.mean():.0%} of its "
            f"events. The log has {log.activities[is_known.argmin()].as_py()!r}, and the model has activities such as "
            f"{feature_extractor.activities[0]!r}. Check the log and {format_option('activity')}"
        )
    context.rules.check_log(context.monitored_log if log.metadata.is_transcript else log)  # A tool may be yet to come.
    check_rules(context.rules, feature_extractor, log)
    warnings = list(iter_zone_hints(context.rules, log))

    missing_features = []
    if feature_extractor.time_encoder and log.times is None:
        missing_features.append("times")
    for name in feature_extractor.attribute_names:
        if name not in log.attributes and name not in log.case_attributes and not log.metadata.is_transcript:
            missing_features.append(repr(name))
    if missing_features:
        names = ", ".join(missing_features)
        warnings.append(f"The log lacks features that the model was trained on, so it predicts without: {names}")
    if feature_extractor.time_encoder and log.times is not None:
        log.check_durations()
    return warnings
