"""Which outcomes a log shows, and which cases are scored. Nothing here depends on a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hf_ltl.evaluation.survival import SurvivalCurve, iter_groups
from hf_ltl.logic.automata.table import TEMPORARILY_VIOLATED
from hf_ltl.logic.rule_set import MonitorVerdicts
from hf_ltl.logic.rules import Rules
from hf_ltl.logic.syntax.declare import RELATIONS
from hf_ltl.logs import EventLog
from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.censoring import estimate_completion_probability
from hf_ltl.logs.event_log import NO_TIME

_MAX_CENSORED_FRACTION = 0.1  # of a stratum. It bounds the bias of the stratum's violation rate.
_MIN_RUNNING_PROBABILITY = 0.01  # Below it, a case is taken to have ended.
_MIN_STRATUM_SIZE = 20  # Rarer last activities share one stratum.


@dataclass(frozen=True)
class ObservedCases:
    """Cases with all their known events.

    Attributes:
        log: The cases.
        end_time: The end of the observation in microseconds, or None if every case is known to have ended.
        running_probabilities: The probability that each case is running at `end_time`, of shape (num_cases,).
    """

    log: EventLog
    end_time: int | None
    running_probabilities: NDArray

    @classmethod
    def from_log(cls, log: EventLog, end_time: int | None = None) -> Self:
        """Estimate which cases of `log` are running at `end_time`. Without it, every case has ended."""
        if end_time is None or log.times is None:
            return cls(log, None, np.zeros(len(log)))
        return cls(log, end_time, estimate_running_probabilities(log, end_time))

    @property
    def is_running(self) -> NDArray[np.bool_]:
        """Whether each case is more likely running than complete, with shape (num_cases,)."""
        return self.running_probabilities > 0.5

    @cached_property
    def complete_log(self) -> EventLog:
        """The cases that are not running."""
        return self.log.select(np.flatnonzero(~self.is_running)) if self.is_running.any() else self.log

    def select(self, case_indices: NDArray) -> Self:
        """Return the cases at `case_indices`, in that order."""
        return type(self)(self.log.select(case_indices), self.end_time, self.running_probabilities[case_indices])


class RuleOutcomes(NamedTuple):
    """Masks of shape (num_predictions, num_rules). A prediction is never both scored and censored."""

    is_scored: NDArray[np.bool_]
    is_censored: NDArray[np.bool_]
    is_violated: NDArray[np.bool_]


def estimate_running_probabilities(log: EventLog, end_time: int) -> NDArray:
    """Estimate the probability that each case has another event after `end_time`.

    Each activity gets a Kaplan-Meier curve of the time to the next event, in which a case's last event is censored at
    `end_time`. The curve's plateau is the fraction of cases that end with this activity.

    Args:
        log: The cases, with times.
        end_time: The end of the observation, in microseconds.

    Returns:
        Probabilities of shape (num_cases,), with 0 for a case whose last event has no time.
    """
    assert log.times is not None
    has_events = log.lengths > 0
    last_events = log.case_offsets[1:][has_events] - 1
    is_last = np.zeros(len(log.times), bool)
    is_last[last_events] = True
    next_times = np.where(is_last, end_time, np.roll(log.times, -1))
    timed_events = np.flatnonzero((log.times != NO_TIME) & (next_times != NO_TIME))
    _, activity_ids = encode_dictionary(log.activities)
    event_probabilities = np.zeros(len(log.times))
    for _, indices in iter_groups(activity_ids[timed_events]):
        events = timed_events[indices]
        gaps = (next_times[events] - log.times[events]).clip(0)
        is_censored = is_last[events]
        curve = SurvivalCurve.fit(gaps, ~is_censored)
        event_probabilities[events[is_censored]] = 1 - curve.survival[-1] / curve.evaluate(gaps[is_censored])
    probabilities = np.ones(len(log))  # A case without an event has an activity in progress.
    probabilities[has_events] = event_probabilities[last_events]
    return probabilities


def select_test_cases(cases: ObservedCases, case_indices: NDArray) -> tuple[ObservedCases, dict[str, int]]:
    """Select held-out cases by their start time alone.

    Of the cases that started shortly before the end of the log, only the short ones are complete, or are in the log
    at all. Where that selection bias would matter, recent cases are excluded, complete or not. The earliest third is
    never excluded.

    Args:
        cases: The full log.
        case_indices: The candidates, of shape (num_candidates,), sorted by start time.

    Returns:
        The selected cases, and the non-zero counts of the candidates whose suffix cannot be scored: those that are
        `running`, and the other ones that are too `recent`.
    """
    if cases.end_time is None:
        return cases.select(case_indices), {}
    case_count = len(case_indices)
    completion_probabilities = estimate_completion_probability(cases.log, cases.end_time)[case_indices]
    is_recent = (completion_probabilities < 0.99) & (np.arange(case_count) >= case_count / 3)
    is_recent &= (1 - completion_probabilities).sum() >= max(3, 0.02 * case_count)
    is_running = cases.is_running[case_indices]
    counts = {"running": int(is_running.sum()), "recent": int((is_recent & ~is_running).sum())}
    return cases.select(case_indices[~is_recent]), {reason: count for reason, count in counts.items() if count}


def find_openable_rules(rules: Rules) -> NDArray[np.bool_]:
    """Return whether each rule can be open, which is temporarily violated, with shape (num_rules,)."""
    table = rules.unscoped.transitions
    is_entered = np.zeros(len(table.targets), bool)  # A start state rejects, but no case stays in it.
    is_entered[table.targets] = True
    is_open_state = is_entered & (table.state_verdicts == TEMPORARILY_VIOLATED)
    can_be_open = np.logical_or.reduceat(is_open_state, table.starts)[: len(rules)]
    for rule_index, rule in rules.mp_declare_constraints.items():
        template = rule.constraint.template
        can_be_open[rule_index] = template in ("Existence", "Exactly", "End") or any(
            not relation.is_forbidden and relation.directions[-1] > 0 for relation in RELATIONS.get(template, ())
        )
    return can_be_open


def find_undecided(verdicts: MonitorVerdicts, can_be_open: NDArray) -> NDArray[np.bool_]:
    """Return where a rule is open or, if it cannot be open, applies and holds. The shape is (num_cases, num_rules)."""
    return np.where(can_be_open, verdicts.open, verdicts.applicable & ~verdicts.lost)


def get_last_activity_names(log: EventLog) -> NDArray[np.str_]:
    """Return each case's last activity, or "" for a case without an event, with shape (num_cases,)."""
    names, activity_ids = encode_dictionary(log.activities)
    last_ids = np.where(log.lengths > 0, np.r_[activity_ids, -1][log.case_offsets[1:] - 1], -1)
    return np.array([*names.to_pylist(), ""])[last_ids]


def observe_rule_outcomes(
    rules: Rules, prefixes: EventLog, prefix_verdicts: MonitorVerdicts, cases: ObservedCases, case_indices: NDArray
) -> RuleOutcomes:
    """Select the predictions to score for each rule, and find their outcomes.

    A running case shows only some outcomes: the violation of a prohibition, or the fulfilment of an obligation. To
    score all that are visible would select on the outcome. The predictions are therefore stratified by what was known
    when they were made: the last activity, and whether the due time is within the log. A stratum in which many
    outcomes are expected to be unknown is censored entirely.

    Args:
        rules: The rules.
        prefixes: What was known at each prediction.
        prefix_verdicts: The verdicts at each prediction.
        cases: The cases with their later events, and the attributes that `rules` read.
        case_indices: Each prediction's index in `cases`, of shape (num_predictions,).

    Returns:
        The outcomes.
    """
    can_be_open = find_openable_rules(rules)
    is_undecided = find_undecided(prefix_verdicts, can_be_open)
    is_violated = ~rules.verdicts(cases.log)[case_indices]
    is_censored = np.zeros(is_undecided.shape, bool)
    running_indices = np.flatnonzero(cases.running_probabilities > _MIN_RUNNING_PROBABILITY)
    if len(running_indices):
        is_pending = np.zeros((len(cases.log), len(rules)), bool)  # undecided at the end of the log, if running
        final_verdicts = rules.compute_verdicts(cases.log.select(running_indices), cases.end_time)
        is_pending[running_indices] = find_undecided(final_verdicts, can_be_open)
        is_pending = is_pending[case_indices]
        is_unknown = is_pending & cases.is_running[case_indices, None]
        running_probabilities = cases.running_probabilities[case_indices]
        _, strata, sizes = np.unique(get_last_activity_names(prefixes), return_inverse=True, return_counts=True)
        is_due_later = prefix_verdicts.due > cases.end_time
        for _, rows in iter_groups(np.where(sizes[strata] < _MIN_STRATUM_SIZE, -1, strata)):
            for is_member in (is_undecided[rows] & is_due_later[rows], is_undecided[rows] & ~is_due_later[rows]):
                expected_counts = running_probabilities[rows] @ (is_member & is_pending[rows])
                is_stratum_censored = expected_counts > _MAX_CENSORED_FRACTION * is_member.sum(axis=0)
                is_censored[rows] |= is_member & (is_unknown[rows] | is_stratum_censored)
    return RuleOutcomes(is_undecided & ~is_censored, is_censored, is_violated)
