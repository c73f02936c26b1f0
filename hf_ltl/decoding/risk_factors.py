"""The inputs that move a case's risk. Each is replaced in turn, and the case is forecast again with the same seed.

The waiting time, the history and the queue are replaced first, and stay replaced. Otherwise a long wait would hide the
attribute that explains it, because the model can infer either from the other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.case_forecasts import compute_forecast
from hf_ltl.decoding.comparisons import exceeds_paired_sampling_error
from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.forecast.attributes import MISSING, get_event_column
from hf_ltl.forecast.hazard_inputs import FIRST_ATTRIBUTE_GROUP, HISTORY_GROUP, INTERCASE_GROUP, PACE_GROUP
from hf_ltl.logs.arrays import decode_dictionary, to_numpy
from hf_ltl.logs.event_log import NO_TIME, get_latest_times
from hf_ltl.logs.local_time import SECOND
from hf_ltl.logs.snapshot import get_last_observation_times

_SAMPLE_BUDGET = 3  # All forecasts of a case together take this many times `num_samples`.
_MIN_SAMPLES = 24
_MIN_EFFECT = 0.05  # Smaller effects are within the error of the model itself.
_MAX_BATCH_EVENTS = 2_000_000
_MAX_RANKED_FACTORS = 20

type RiskFactor = dict[str, Any]


class _Input(NamedTuple):
    """An input of the model, and how it is replaced."""

    name: str
    values: Sequence[Any]  # for each case of the context
    attribute_index: int | None = None  # An attribute becomes missing, which averages over its values.
    hazard_groups: tuple[int, ...] = ()  # They are masked.
    resets_wait: bool = False  # The case's past moves up to the cutoff time, and so do its deadlines.

    @property
    def kind(self) -> str:
        """Tells an attribute called "queue" from the queue."""
        return self.name if self.attribute_index is None else "attribute"


def explain_risks(
    predictor: Predictor, context: PredictionContext, case_indices: Sequence[int], options: DecodingOptions
) -> list[list[RiskFactor]]:
    """Compute the prediction key `risk_factors`.

    Args:
        predictor: The model and its rules.
        context: The prefixes.
        case_indices: The cases to explain, which should be running.
        options: The source of `num_samples` and `seed`.

    Returns:
        For each of `case_indices`, the inputs whose effect exceeds the sampling error, the largest first.
    """
    inputs = _list_inputs(predictor, context) if len(predictor.rules) and predictor.has_forecast else []
    if not inputs or not len(case_indices):
        return [[] for _ in case_indices]
    variant_count = 1 + len(inputs)
    cumulative_count = sum(model_input.attribute_index is None for model_input in inputs)
    num_samples = min(options.num_samples, max(_MIN_SAMPLES, _SAMPLE_BUDGET * options.num_samples // variant_count))
    batch_size = _MAX_BATCH_EVENTS // (variant_count * (int(context.log.lengths.max()) + 1)) + 1
    factors = []
    for batch in batched(case_indices, batch_size, strict=False):
        variants = _create_variants(predictor, context, np.array(batch), inputs)
        forecast = compute_forecast(predictor, variants, replace(options, num_samples=num_samples))
        risks = forecast.overall_risks.reshape(len(batch), variant_count)
        effects = risks[:, np.minimum(np.arange(len(inputs)), cumulative_count)] - risks[:, 1:]
        is_reported = exceeds_paired_sampling_error(effects, num_samples) & (abs(effects) >= _MIN_EFFECT)
        for case_index, case_effects, case_mask in zip(batch, effects, is_reported, strict=True):
            factors.append(
                [
                    {
                        "name": inputs[index].name,
                        "kind": inputs[index].kind,
                        "value": inputs[index].values[case_index],
                        "effect": round(float(case_effects[index]), 4),
                    }
                    for index in np.argsort(-abs(case_effects), kind="stable")
                    if case_mask[index]
                ]
            )
    return factors


def rank_risk_factors(factors_by_case: Iterable[Sequence[RiskFactor]]) -> list[dict[str, Any]]:
    """Rank the inputs by their `mean_effect` in absolute value over all cases, with the number of `cases` they move."""
    effects_by_name: dict[str, list[float]] = {}
    case_count = 0
    for factors in factors_by_case:
        case_count += 1
        for factor in factors:
            effects_by_name.setdefault(factor["name"], []).append(abs(factor["effect"]))
    ranking = sorted(effects_by_name.items(), key=lambda item: -sum(item[1]))[:_MAX_RANKED_FACTORS]
    return [
        {"name": name, "mean_effect": round(sum(effects) / case_count, 4), "cases": len(effects)}
        for name, effects in ranking
    ]


def _list_inputs(predictor: Predictor, context: PredictionContext) -> list[_Input]:
    """Attributes come last. One that validation has found useless is skipped, unless a rule reads it."""
    head = predictor.decoder.hazard_head if context.log.times is not None else None
    inputs = []
    if predictor.feature_extractor.time_encoder and context.cutoff_time is not None:
        waits = (context.cutoff_time - get_last_observation_times(context.log).clip(0, context.cutoff_time)) // SECOND
        inputs.append(_Input("waiting time", waits.tolist(), resets_wait=True))
    if head and (head.settings.is_group_used[HISTORY_GROUP] or head.settings.is_group_used[PACE_GROUP]):
        inputs.append(_Input("history", context.log.lengths.tolist(), hazard_groups=(HISTORY_GROUP, PACE_GROUP)))
    if head and context.queue_history:
        inputs.append(_Input("queue", _count_queue_lengths(context), hazard_groups=(INTERCASE_GROUP,)))
    for index, name in enumerate(predictor.feature_extractor.attribute_names):
        if not head or head.settings.is_group_used[FIRST_ATTRIBUTE_GROUP + index] or name in predictor.rules.attributes:
            inputs.append(_Input(name, _get_latest_values(context, name), attribute_index=index))
    return inputs


def _get_latest_values(context: PredictionContext, name: str) -> list[Any]:
    column = get_event_column(context.log, name)
    valid_indices = np.where(to_numpy(column.is_valid()), np.arange(len(column)), NO_TIME)
    return decode_dictionary(column, get_latest_times(valid_indices, context.log.case_offsets)).to_pylist()


def _count_queue_lengths(context: PredictionContext) -> list[int]:
    """Return for each case how many cases stand at its last activity."""
    events = context.events
    last_symbols = np.where(events.lengths, np.append(events.symbols, -1)[events.case_offsets[1:] - 1], -1) + 1
    return np.bincount(last_symbols)[last_symbols].tolist()


def _create_variants(
    predictor: Predictor, context: PredictionContext, case_indices: NDArray, inputs: Sequence[_Input]
) -> PredictionContext:
    """Return a context with each case unchanged, and then once for each of `inputs`."""
    variant_count = 1 + len(inputs)
    indices = case_indices.repeat(variant_count)
    variants = np.arange(len(indices)) % variant_count
    is_group_used = np.ones((len(indices), FIRST_ATTRIBUTE_GROUP + len(predictor.feature_extractor.attributes)), bool)
    is_attribute_hidden = np.zeros((len(indices), len(predictor.feature_extractor.attributes)), bool)
    time_shifts = np.zeros(len(indices))
    for variant, model_input in enumerate(inputs, 1):
        if model_input.attribute_index is not None:
            is_attribute_hidden[variants == variant, model_input.attribute_index] = True
            continue
        rows = np.flatnonzero(variants >= variant)
        is_group_used[np.ix_(rows, np.array(model_input.hazard_groups, int))] = False
        if model_input.resets_wait:
            time_shifts[rows] = np.nan_to_num(context.events.censoring_times[indices[rows]])
    variant_context = context.create_variant(indices, time_shifts, is_group_used)
    events = variant_context.events
    events.codes[is_attribute_hidden[events.cases]] = MISSING
    return variant_context
