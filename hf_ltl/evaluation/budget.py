"""Compute budgets for evaluation: the number of prefixes to score, and of samples per prediction."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import takewhile
from math import inf
from operator import eq

from hf_ltl.evaluation.protocols import Protocol, Traces
from hf_ltl.modeling import LTLModel
from hf_ltl.models.architectures import get_architecture

_MAX_PREFIXES_WITH_FEATURES = 10_000


@dataclass(frozen=True)
class Budget:
    """Limits on the prefixes to score.

    Attributes:
        max_suffix_events: The total length of the true suffixes of the distinct prefixes.
        max_prefixes: The total number of prefixes.
        max_prefixes_per_case: The mean number per case. The prefixes of a case are correlated, so more add little.
        exempt_prefixes: Up to this total, `max_prefixes_per_case` does not apply.
    """

    max_suffix_events: int
    max_prefixes: float = inf
    max_prefixes_per_case: float = inf
    exempt_prefixes: int = 200

    def limit_prefixes(self, protocol: Protocol, traces: Traces, model: LTLModel) -> Protocol:
        """Restrict a protocol to a sample of its prefixes if scoring all would exceed the budget.

        The suffixes of a case of n events have n² / 2 events in total, so a few long cases could take hours.

        Args:
            protocol: The protocol to restrict.
            traces: The traces to score.
            model: The model, which determines the cost per event.

        Returns:
            `protocol`, with a lower `max_prefixes` if necessary.
        """
        # Time and attribute features make every prefix distinct. Without them, equal prefixes are decoded once.
        has_features = bool(model.feature_extractor)
        constant_cost_length = _get_constant_cost_length(model)
        cost = 0
        prefix_count = 0
        previous_variant: tuple[str, ...] = ()
        for variant, case_count in sorted(Counter(map(tuple, traces)).items()):
            common_length = sum(takewhile(bool, map(eq, variant, previous_variant, strict=False)))
            lengths = protocol.get_prefix_lengths(variant)
            suffix_events = sum(len(variant) - length for length in lengths if has_features or length > common_length)
            if has_features:
                suffix_events *= case_count
            cost += suffix_events * max(len(variant), constant_cost_length) // constant_cost_length
            prefix_count += case_count * len(lengths)
            previous_variant = variant
        limits = (
            prefix_count * self.max_suffix_events // max(cost, self.max_suffix_events),
            self.max_prefixes,
            _MAX_PREFIXES_WITH_FEATURES if has_features else inf,
            max(self.exempt_prefixes, self.max_prefixes_per_case * len(traces)),
            protocol.max_prefixes or inf,
        )
        max_prefixes = int(min(limits))
        if max_prefixes == prefix_count:
            return protocol
        return replace(protocol, max_prefixes=max(1, max_prefixes))


# The test metrics of `train`.
TEST_BUDGET = Budget(max_suffix_events=250_000, max_prefixes_per_case=25)
# The forecast metrics and the effect of enforcement.
ANALYSIS_BUDGET = Budget(max_suffix_events=40_000, max_prefixes=3000, max_prefixes_per_case=15)
# The effect of enforcement on the validation cases.
VALIDATION_BUDGET = Budget(max_suffix_events=20_000, max_prefixes=2000)
# The samples that are scored during training.
MONITORING_BUDGET = Budget(max_suffix_events=10_000, max_prefixes=500)


def choose_num_samples(traces: Traces, model: LTLModel) -> int:
    """Choose the number of samples per prediction. More samples improve minimum Bayes risk decoding.

    Args:
        traces: The training traces.
        model: The model, which determines the cost per event.

    Returns:
        64 by default, and 32 or 16 for long traces.
    """
    mean_length = sum(map(len, traces)) / len(traces)
    constant_cost_length = _get_constant_cost_length(model)
    if mean_length >= 1.5 * constant_cost_length:
        return 32 if mean_length < 3 * constant_cost_length else 16
    return 64


def count_distinct_events(traces: Traces) -> int:
    """Measure the size of a log without its duplicate traces, which add nothing to learn or to predict.

    Args:
        traces: The traces.

    Returns:
        The total length of the variants.
    """
    return sum(map(len, set(map(tuple, traces))))


def _get_constant_cost_length(model: LTLModel) -> int:
    """Return the trace length above which MBR decoding, or a GPT's attention, makes the cost per event linear."""
    return 2000 if get_architecture(model.config).is_recurrent else 100
