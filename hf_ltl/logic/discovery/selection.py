"""Select the candidate rules that best separate a log's cases from negative examples: cases with one event edited."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import InputError
from hf_ltl.logic.discovery.candidates import BitSets, Candidates, count_bits, pack_bit_sets
from hf_ltl.logic.discovery.deadlines import MAX_VIOLATION_RATE, add_deadlines
from hf_ltl.logic.rules import Rules
from hf_ltl.logs.dataset import as_log
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.options import format_option

MIN_CASES = 20
"""The minimum support: a rule names only activities that occur in this many of the compliant cases."""
MAX_ACTIVITIES = 64
"""Rules name only this many of the most frequent activities."""
MAX_CASES = 10_000
"""Rules are selected on at most this many cases, evenly spaced in time order. Coverage is enforced on all cases."""

_MAX_NEGATIVES = 8_000
_MIN_NEGATIVES = 500
_MAX_NEGATIVE_EVENTS = 200_000  # Reduces the number of negatives for a log of long cases.
_MIN_GAIN_FRACTION = 0.002  # The fraction of the negatives that a rule must reject and no other rule does.
# The same threshold in cases. If an edit to every case would violate a rule less often, it may hold by chance.
_MIN_GAIN_CASES = 3
_RECENT_FRACTION = 0.25  # The fraction of the cases, latest first, on which coverage is enforced separately.
_EDIT_OPERATIONS = ("insert", "replace", "delete", "swap")

type Trace = tuple[str, ...]


def discover_rules(
    log: Iterable[Sequence[str]], coverage: float = 0.99, max_rules: int = 40, deadlines: bool = False
) -> Rules:
    """Discover Declare rules that a log satisfies. The result is deterministic.

    A greedy search repeatedly adds the rule that rejects the most negative examples, which are cases with one event
    edited, relative to the real cases that it rejects. No rule is vacuous, or implied by the others.

    Args:
        log: A `Dataset`, or a list of traces with the oldest first.
        coverage: The minimum fraction of the cases that satisfy all the rules together. It also holds among the
            latest cases, and for each rule among the cases that contain its activities.
        max_rules: The maximum number of rules.
        deadlines: Give the Response rules an upper time bound, within the same coverage.

    Returns:
        The rules, most informative first. The set is empty if no rule has enough support.

    Raises:
        InputError: If `coverage` is not in (0, 1], if `max_rules` is not a positive integer, or if `deadlines` is set
            and `log` has no timestamps.
    """
    if not isinstance(coverage, Real) or not 0 < coverage <= 1:
        raise InputError(
            f"{format_option('coverage')} must be a fraction of the cases, above 0 and at most 1, such as 0.99. "
            f"Got {coverage!r}"
        )
    if not isinstance(max_rules, Integral) or max_rules < 1:
        raise InputError(f"{format_option('max_rules')} must be an integer of at least 1. Got {max_rules!r}")
    event_log = as_log(log).drop_empty_cases()
    if deadlines and (event_log.times is None or (event_log.times == NO_TIME).all()):
        raise InputError(f"{format_option('deadlines', True)} needs a log with times, and this has none")

    traces = [tuple(event_log.traces[case_index]) for case_index in event_log.sort_by_start().tolist()]
    sample_indices = np.linspace(0, len(traces) - 1, min(len(traces), MAX_CASES)).round().astype(int)
    cases = [traces[index] for index in sample_indices]
    activities = _find_frequent_activities(cases)
    if not activities:
        return Rules()

    candidates = Candidates(activities)
    activity_sets = list(map(set, cases))
    cases_by_activity = pack_bit_sets(
        np.array([[activity in activity_set for activity_set in activity_sets] for activity in activities])
    )
    violating_cases = _filter_candidates(candidates, cases, cases_by_activity, 1 - coverage)
    if not len(violating_cases):
        return Rules()

    selector = _GreedySelector(candidates, cases, cases_by_activity, violating_cases)
    rules = Rules(map(candidates.build_constraint, selector.select_candidates(coverage, max_rules)))
    if len(cases) < len(traces):
        rules = _enforce_coverage(rules, traces, coverage)
    if deadlines:
        rules = add_deadlines(rules, event_log, _compute_violation_budget(len(traces), coverage), max_rules)
    return rules


def _find_frequent_activities(cases: list[Trace]) -> list[str]:
    """Return up to `MAX_ACTIVITIES` activities that occur in at least `MIN_CASES` cases, most frequent first."""
    case_counts = Counter(chain.from_iterable(map(dict.fromkeys, cases)))
    activities = [activity for activity, case_count in case_counts.items() if activity and case_count >= MIN_CASES]
    return sorted(activities, key=lambda activity: (-case_counts[activity], activity))[:MAX_ACTIVITIES]


def _compute_violation_budget(case_count: int, coverage: float) -> int:
    """Return how many cases may violate a rule. It rounds first, since `10 * (1 - 0.9)` is just below 1."""
    return math.floor(round(case_count * (1 - coverage), 6))


def _enforce_coverage(rules: Rules, traces: list[Trace], coverage: float) -> Rules:
    """Keep each rule, in order, if a fraction `coverage` of `traces` satisfies it and the rules kept before it."""
    count_by_variant = Counter(traces)
    variant_counts = np.array(list(count_by_variant.values()))
    violation_budget = _compute_violation_budget(len(traces), coverage)
    is_violating = np.zeros(len(count_by_variant), bool)
    selected_rules = []
    for rule, is_satisfied in zip(rules.members, rules.verdicts(count_by_variant.keys()).T, strict=True):
        if variant_counts[is_violating | ~is_satisfied].sum() <= violation_budget:
            selected_rules.append(rule)
            is_violating |= ~is_satisfied
    return Rules(selected_rules)


def _filter_candidates(
    candidates: Candidates, cases: list[Trace], cases_by_activity: BitSets, max_violation_rate: float
) -> BitSets:
    """Remove the frequently violated candidates in place, and return the violating cases of each remaining one.

    The rate is also measured among the cases that contain each of a candidate's activities. Otherwise
    `Not Co-Existence[common, rare]` would pass, although every case with the rare activity violates it.
    """
    threshold = min(max_violation_rate, MAX_VIOLATION_RATE) + 1e-9
    violating_cases = candidates.find_violating_traces(cases)
    is_retained = count_bits(violating_cases) <= threshold * len(cases)
    for activity_indices in candidates.activity_indices.T:
        violation_counts = count_bits(violating_cases & cases_by_activity[activity_indices])
        is_retained &= violation_counts <= threshold * count_bits(cases_by_activity)[activity_indices]
    candidates.apply_mask(is_retained)
    return violating_cases[is_retained]


class _GreedySelector:
    """A greedy set cover of the negative examples, within a budget of violating cases.

    Args:
        candidates: The candidates to select from.
        cases: The traces, oldest first.
        cases_by_activity: `(num_activities, num_words)` the cases that contain each activity.
        violating_cases: `(num_candidates, num_words)` the cases that violate each candidate.
    """

    def __init__(
        self, candidates: Candidates, cases: list[Trace], cases_by_activity: BitSets, violating_cases: BitSets
    ) -> None:
        self._case_count = len(cases)
        self._activity_indices = candidates.activity_indices
        self._cases_by_activity = cases_by_activity
        self._violating_cases = violating_cases
        source_cases, negatives = _sample_negatives(cases, candidates.activities)
        self._rejected_negatives = candidates.find_violating_traces(negatives)
        # The negatives that a candidate rejects because of the edit: it accepts the source case.
        self._detected_edits = self._rejected_negatives & ~candidates.find_violating_traces(source_cases)
        self._min_gain = len(negatives) * max(_MIN_GAIN_FRACTION, _MIN_GAIN_CASES / len(cases))

    def select_candidates(self, coverage: float, max_rules: int) -> list[int]:
        """Return the indices of at most `max_rules` candidates, most informative first."""
        # Future cases most resemble the latest ones. Concept drift and right-censored cases also appear there. So the
        # coverage is enforced on the latest cases too, with a tolerance of one case.
        recent_cases = pack_bit_sets(np.arange(self._case_count) >= self._case_count * (1 - _RECENT_FRACTION))
        budget = _compute_violation_budget(self._case_count, coverage)
        recent_budget = _compute_violation_budget(int(count_bits(recent_cases)), coverage) + 1
        stationarity = self._compute_stationarity()[self._activity_indices].min(axis=1)
        selected: list[int] = []
        is_untried = np.ones(len(self._violating_cases), bool)
        while len(selected) < max_rules:
            gains = self._count_new_detections(self._detected_edits, selected)
            uncovered_cases = _compute_union(self._violating_cases[selected])
            violation_counts = count_bits(self._violating_cases | uncovered_cases)
            recent_violation_counts = count_bits((self._violating_cases | uncovered_cases) & recent_cases)
            is_eligible = (
                is_untried
                & (gains >= self._min_gain)
                & (violation_counts <= budget)
                & (recent_violation_counts <= recent_budget)
            )
            if not is_eligible.any():
                break
            costs = np.maximum(
                violation_counts - count_bits(uncovered_cases),
                (recent_violation_counts - count_bits(uncovered_cases & recent_cases)) / _RECENT_FRACTION,
            )
            # The fixed cost per rule favours one strong rule with some violations over several weak ones with none.
            scores = np.where(is_eligible, gains, 0) * stationarity / (costs + 1 + budget / 4)
            best_index = int(np.argmax(scores))
            is_untried[best_index] = False
            selected = self._prune_selection([*selected, best_index])
        return self._rank_by_gain(selected)

    def _count_new_detections(self, detected_edits: BitSets, selected: list[int]) -> NDArray[np.int64]:
        """Count, for each row of `detected_edits`, the negatives that no candidate in `selected` rejects."""
        return count_bits(detected_edits & ~_compute_union(self._rejected_negatives[selected]))

    def _compute_stationarity(self) -> NDArray[np.float64]:
        """Return `(num_activities,)` scores: 1 if equally frequent in both halves of the log, near 0 if in only one."""
        first_half = pack_bit_sets(np.arange(self._case_count) < self._case_count / 2)
        early_counts = count_bits(self._cases_by_activity & first_half)
        late_counts = count_bits(self._cases_by_activity) - early_counts
        return (np.minimum(early_counts, late_counts) + 1) / (np.maximum(early_counts, late_counts) + 1)

    def _prune_selection(self, selected: list[int]) -> list[int]:
        """Remove rules until each rejects enough negatives that no other does, which proves that it is not implied.

        A rule is also removed if one of its activities occurs in fewer than `MIN_CASES` compliant cases.
        """
        while True:
            rejected = self._rejected_negatives[selected]
            rejected_repeatedly = _compute_union(rejected[1:] & np.bitwise_or.accumulate(rejected)[:-1])
            exclusive_gains = count_bits(self._detected_edits[selected] & ~rejected_repeatedly)
            support = count_bits(self._cases_by_activity & ~_compute_union(self._violating_cases[selected]))
            exclusive_gains[support[self._activity_indices[selected]].min(axis=1) < MIN_CASES] = 0
            if not selected or exclusive_gains.min() >= self._min_gain:
                return selected
            del selected[exclusive_gains.argmin()]

    def _rank_by_gain(self, unranked: list[int]) -> list[int]:
        """Order candidates greedily by marginal gain. This empties `unranked`."""
        ranked: list[int] = []
        while unranked:
            gains = self._count_new_detections(self._detected_edits[unranked], ranked)
            ranked.append(unranked.pop(gains.argmax()))
        return ranked


def _compute_union(bit_sets: BitSets) -> BitSets:
    return np.bitwise_or.reduce(bit_sets, axis=0)


def _sample_negatives(cases: list[Trace], activities: Sequence[str]) -> tuple[list[Trace], list[Trace]]:
    """Return random cases, and a copy of each with one event inserted, replaced, deleted or swapped with the next."""
    rng = random.Random(0)
    event_count = sum(map(len, cases))
    sample_count = min(_MAX_NEGATIVES, max(_MIN_NEGATIVES, _MAX_NEGATIVE_EVENTS * len(cases) // event_count))
    sampled_cases = rng.choices(cases, k=sample_count)
    sampled_activities = rng.choices(activities, k=sample_count)
    source_cases = []
    negatives = []
    for case, activity in zip(sampled_cases, sampled_activities, strict=True):
        operation = _EDIT_OPERATIONS[rng.randrange(len(_EDIT_OPERATIONS))]
        index = rng.randrange(len(case) + 1 if operation == "insert" else len(case))
        match operation:
            case "insert":
                negative = (*case[:index], activity, *case[index:])
            case "replace":
                negative = (*case[:index], activity, *case[index + 1 :])
            case "delete":
                negative = case[:index] + case[index + 1 :]
            case _:
                negative = case[:index] + case[index : index + 2][::-1] + case[index + 2 :]
        if negative:
            source_cases.append(case)
            negatives.append(negative)
    return source_cases, negatives
