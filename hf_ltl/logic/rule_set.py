"""The base class of `Rules`, which holds the automata and computes verdicts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.errors import RuleError, add_error_context
from hf_ltl.locking import Lock
from hf_ltl.logic.automata.conjunction import Conjunction
from hf_ltl.logic.automata.letters import UNNAMED
from hf_ltl.logic.automata.table import get_variants
from hf_ltl.logic.monitor.log_index import CutoffTimes, LogIndex
from hf_ltl.logic.monitor.mp_declare import find_violations
from hf_ltl.logic.rule import Rule
from hf_ltl.logs.calendars import NEVER, Calendar
from hf_ltl.logs.dataset import as_log
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.spaces import normalize_spaces
lazy from hf_ltl.logic.automata.automaton import Automaton


@dataclass(frozen=True)
class MonitorVerdicts:
    """The RV-LTL verdicts of running cases. A rule that is neither `lost` nor `open` is currently satisfied.

    Args:
        lost: Shape (num_cases, num_rules). Whether the rule is permanently violated.
        open: Shape (num_cases, num_rules). Whether the rule is temporarily violated.
        due: Shape (num_cases, num_rules). The earliest deadline of a pending activation, even if it has passed, in
            microseconds since the Unix epoch. `NO_TIME` if there is none.
        paused: Shape (num_cases, num_rules). Whether the rule is open and has no `due`, because its clock is stopped.
        applicable: Shape (num_cases, num_rules). Whether the case is in the rule's scope.
    """

    lost: NDArray[np.bool_]
    open: NDArray[np.bool_]
    due: NDArray[np.int64]
    paused: NDArray[np.bool_]
    applicable: NDArray[np.bool_]


class RuleSet(Conjunction):
    """A conjunction of rules. The automaton of an MP-Declare rule checks only its control-flow projection.

    Args:
        members: The rules.
        calendars: Calendars to keep with the rules, even if none names them.

    Raises:
        RuleError: If a rule's label is also the name of another rule, or two calendars have one name.
    """

    def __init__(self, members: Iterable[Rule], calendars: Iterable[Calendar] = ()) -> None:
        self.members = tuple(members)
        used_calendars = (rule.window.calendar for rule in self.members if rule.window and rule.window.calendar)
        self.used_calendars = list(dict.fromkeys(used_calendars))
        self.calendars: dict[str, Calendar] = {}
        for calendar in (*calendars, *self.used_calendars):
            if self.calendars.setdefault(calendar.name, calendar) != calendar:
                raise RuleError(f"two calendars are called {calendar.name!r}. Give each a unique name")
        self.scopes = {index: rule.scope for index, rule in enumerate(self.members) if rule.scope}
        self.mp_declare_constraints = {
            index: rule.mp_declare_constraint for index, rule in enumerate(self.members) if rule.mp_declare_constraint
        }
        super().__init__([rule.dfa for rule in self.members])
        self._lock = Lock()  # guards `automaton`, which creates its states on demand
        name_counts = Counter(self.names)
        for rule in self.members:
            if rule.label and name_counts[rule.label] > 1:
                raise RuleError(f"two rules are called {rule.label!r}. Give each rule a unique label")

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[str]:
        yield from (calendar.text for calendar in self.calendars.values())
        yield from (rule.text for rule in self.members)

    @cached_property
    def names(self) -> list[str]:
        """Each rule's name in all outputs: its label, or its text if it has no label."""
        return [rule.name for rule in self.members]

    @cached_property
    def attributes(self) -> list[str]:
        """The attributes that the rules read, in order of first occurrence."""
        return list(dict.fromkeys(name for rule in self.members for name in rule.attributes))

    @property
    def is_control_flow(self) -> bool:
        """Whether every rule depends only on the sequence of activities."""
        return not (self.mp_declare_constraints or self.scopes)

    @cached_property
    def unscoped(self) -> RuleSet:
        """The rules without their `for` clauses, at the same indices."""
        return RuleSet(rule.unscoped for rule in self.members) if self.scopes else self

    @property
    def uses_times(self) -> bool:
        """Whether any rule has a window."""
        return bool(self.windowed_indices)

    @cached_property
    def windowed_indices(self) -> list[int]:
        """The indices of the rules that have a window."""
        return [index for index, rule in self.mp_declare_constraints.items() if rule.window]

    @cached_property
    def activities(self) -> list[str]:
        """The activities in the rules, in order of first occurrence."""
        return list(dict.fromkeys(name for rule in self.members for name in rule.activities))

    @cached_property
    def automaton(self) -> Automaton:
        """A shared result of `create_open_automaton`."""
        return self.create_open_automaton()

    def create_open_automaton(self) -> Automaton:
        """Create the lazy product over `activities` and one wildcard symbol for all other activities."""
        wildcard = UNNAMED
        while wildcard in self.activities:
            wildcard += "*"
        return Automaton(self, [*self.activities, wildcard])

    @cached_property
    def control_flow_rules(self) -> RuleSet:
        """The members that have no clause but `for`, without that clause."""
        if self.is_control_flow:
            return self
        return RuleSet(rule.unscoped for rule in self.members if not rule.mp_declare_constraint)

    @cached_property
    def clause_indices(self) -> list[int]:
        """The indices of the rules that read times or attributes."""
        return [index for index, rule in enumerate(self.members) if not rule.is_control_flow]

    @cached_property
    def rules_with_clauses(self) -> RuleSet:
        """The members at `clause_indices`."""
        return RuleSet(self.members[index] for index in self.clause_indices)

    def check_log(self, log: Any) -> None:
        """Raise a `RuleError` if `log` lacks an attribute or the timestamps that a rule reads."""
        self.index_log(log)

    def index_log(self, log: Any, as_of: CutoffTimes = None) -> LogIndex:
        """Index a log, and validate it for the rules that read times or attributes.

        Args:
            log: An event log, or a list of traces.
            as_of: The cutoff times, as for `compute_verdicts`.

        Returns:
            The index.

        Raises:
            RuleError: If a rule cannot be evaluated on `log`. The message starts with the rule's name.
            InputError: If `as_of` has the wrong shape or dtype.
        """
        log_index = LogIndex(as_log(log), as_of)
        for rule_index in self.clause_indices:
            rule = self.members[rule_index]
            with add_error_context(rule.name[:200]):
                log_index.validate_clauses(rule.criteria, rule.window)
        return log_index

    def find_applicable(self, log_index: LogIndex) -> NDArray[np.bool_]:
        """Return whether each case is in each rule's scope, with shape (num_cases, num_rules)."""
        is_applicable = np.ones((len(log_index.log), len(self)), bool)
        for rule_index, scope in self.scopes.items():
            is_applicable[:, rule_index] = log_index.attributes.evaluate_scope(scope)
        return is_applicable

    def holds(self, log: Any) -> list[bool]:
        """Check each case against all rules.

        Args:
            log: An event log, or a list of traces.

        Returns:
            For each case, whether it satisfies every rule.

        Raises:
            RuleError: If `log` lacks an attribute or the timestamps that a rule reads.
        """
        if not self.is_control_flow:
            return self.verdicts(log).all(axis=1).tolist()
        variants, variant_indices = get_variants(log)
        return self.evaluate_conjunction(variants)[variant_indices].tolist()

    def verdicts(self, log: Any) -> NDArray[np.bool_]:
        """Check each case against each rule, as if the case were complete.

        Args:
            log: An event log, or a list of traces.

        Returns:
            Shape (num_cases, num_rules). Whether the case satisfies the rule. An empty case satisfies no rule.

        Raises:
            RuleError: If `log` lacks an attribute or the timestamps that a rule reads.
        """
        if self.is_control_flow:
            variants, variant_indices = get_variants(log)
            # If every case is a separate variant, a slice avoids the copy.
            rows = slice(None) if len(variants) == len(variant_indices) else variant_indices
            return self.evaluate_dfas(variants)[rows, : len(self)]
        log_index = self.index_log(log)
        verdicts = np.tile(log_index.log.lengths > 0, (len(self), 1))
        if len(self.control_flow_rules):
            is_control_flow = [not rule.mp_declare_constraint for rule in self.members]
            verdicts[is_control_flow] = self.control_flow_rules.verdicts(log_index.log).T
        for rule_index, rule in self.mp_declare_constraints.items():
            violations = find_violations(rule, log_index)
            verdicts[rule_index, violations.case_indices] = False
        if self.scopes:
            verdicts |= ~self.find_applicable(log_index).T & (log_index.log.lengths > 0)
        return verdicts.T

    def compute_verdicts(self, log: Any, as_of: CutoffTimes = None) -> MonitorVerdicts:
        """Compute the verdicts of running cases. A deadline before the cutoff time is a permanent violation.

        Args:
            log: An event log, or a list of traces. Events after the cutoff time are not removed.
            as_of: The cutoff time in microseconds since the Unix epoch, as a scalar or with shape (num_cases,).
                Defaults to the time of each case's last event.

        Returns:
            The permanently and the temporarily violated rules of each case, with their deadlines.

        Raises:
            RuleError: If `log` lacks an attribute or the timestamps that a rule reads.
            InputError: If `as_of` has the wrong shape or dtype.
        """
        log_index = self.index_log(log, as_of)
        shape = (len(log_index.log), len(self))
        is_lost = np.zeros(shape, bool)
        is_open = np.zeros(shape, bool)
        is_paused = np.zeros(shape, bool)
        deadlines = np.full(shape, NO_TIME)
        if len(self.control_flow_rules):
            variants, variant_indices = get_variants(log_index.log)
            is_control_flow = [not rule.mp_declare_constraint for rule in self.members]
            is_variant_lost, is_variant_open = self.control_flow_rules.transitions.compute_verdicts(variants)
            is_lost[:, is_control_flow] = is_variant_lost[variant_indices]
            is_open[:, is_control_flow] = is_variant_open[variant_indices]
        for rule_index, rule in self.mp_declare_constraints.items():
            violations = find_violations(rule, log_index)
            is_open[violations.case_indices, rule_index] = True
            is_lost[violations.case_indices[violations.is_permanent], rule_index] = True
            pending = violations[violations.is_pending & (violations.deadlines != NO_TIME)]
            pending = pending[np.lexsort((pending.deadlines, pending.case_indices))]
            pending = pending[np.unique(pending.case_indices, return_index=True)[1]]
            is_paused[pending.case_indices, rule_index] = pending.deadlines == NEVER
            pending = pending[pending.deadlines != NEVER]
            deadlines[pending.case_indices, rule_index] = log_index.to_utc(pending.deadlines, pending.case_indices)
        is_applicable = self.find_applicable(log_index)
        is_open &= is_applicable & ~is_lost
        deadlines[~is_applicable] = NO_TIME
        return MonitorVerdicts(is_lost & is_applicable, is_open, deadlines, is_paused & is_open, is_applicable)

    def find_unseen(self, activities: Iterable[str]) -> list[str]:
        """Return the rules' activities that are not in `activities`, with or without normalized spaces."""
        known_activities = set(activities)
        known_activities.update([normalize_spaces(name) for name in known_activities])
        return [name for name in self.activities if name not in known_activities]

    def conflict(self, activities: Sequence[str] | None = None) -> list[str]:
        """Find a minimal unsatisfiable subset of the rules. Of a rule with clauses, only its implied order counts.

        Args:
            activities: The activities that a trace may contain. Defaults to any activity.

        Returns:
            The names of the rules in the subset, or an empty list if some trace satisfies all rules.

        Raises:
            LimitError: If the search exceeds its budget.
        """
        automaton = self.automaton if activities is None else Automaton(self, activities)
        with self._lock:
            if automaton.find_completion() is not None:
                return []
            return [self.names[index] for index in automaton.find_minimal_conflict([], np.ones(len(self), bool))]
