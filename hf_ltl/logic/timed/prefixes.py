"""Which rules bind each running case, in which priority, and with which monitors."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.monitor.due_times import DueTimes
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.monitor.mp_declare import find_activations
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.rule_set import RuleSet
from hf_ltl.logic.syntax.conditions import MPDeclareConstraint, get_attribute_references
from hf_ltl.logic.timed.history import PrefixHistory
from hf_ltl.logic.timed.monitors import ImmediateResume, Monitor
from hf_ltl.logic.timed.templates import Bounds, iter_components
from hf_ltl.logs.spaces import normalize_spaces

GUARANTEED, SEARCHED, OVERDUE, EXCLUDED = range(4)
"""The priority classes of a case's rules, highest first."""


def is_guaranteed(rule: Rule, sampled_attributes: Collection[str]) -> bool:
    """Whether activities and times alone decide `rule`, so that enforcement finds a compliant suffix if one exists."""
    constraint = rule.mp_declare_constraint
    if constraint is None:
        return True
    window = rule.window
    has_varying_wait = (
        window
        and rule.has_varying_window
        and (not replace(window, pause=None).is_plain or (window.lower and window.upper is not None))
        and any(component.can_force_delay for component in iter_components(constraint))
    )
    return not (constraint.correlation or has_varying_wait or _reads_any(constraint, sampled_attributes))


def _select_names(names: tuple[str, ...]) -> frozenset[Hashable]:
    return frozenset(map(normalize_spaces, names))


class PrefixMonitors:
    """The rules' monitors after each prefix of a log.

    Args:
        rules: The rules to enforce.
        events: The prefixes.
        cutoff_times: `(num_cases,)` time 0 of each case on the clock of `events`, or `NO_TIME`.
        time_unit: The microseconds in one unit of time.
        is_lost: `(num_cases, num_rules)` whether the rule is permanently violated.
        sampled_attributes: The attributes that can change at events to come. All others keep their latest value.
    """

    def __init__(
        self,
        rules: RuleSet,
        events: LogIndex,
        cutoff_times: NDArray[np.int64],
        time_unit: int,
        is_lost: NDArray[np.bool_],
        sampled_attributes: Collection[str],
    ) -> None:
        self._time_unit = time_unit
        self._histories = {
            index: [PrefixHistory(component, events, cutoff_times, time_unit) for component in iter_components(rule)]
            for index, rule in rules.mp_declare_constraints.items()
        }
        self._may_activate: dict[int, NDArray[np.bool_]] = {}
        self._must_activate: dict[int, NDArray[np.bool_]] = {}
        log = events.log
        self.is_guaranteed = np.array([is_guaranteed(rule, sampled_attributes) for rule in rules.members], bool)
        rule_classes = np.where(self.is_guaranteed, GUARANTEED, SEARCHED).astype(np.int8)
        self._priority_classes = np.where(is_lost, np.int8(EXCLUDED), rule_classes)
        for index, rule in rules.mp_declare_constraints.items():
            is_sampled = _reads_any(rule, sampled_attributes)
            meets_condition = events.attributes.evaluate_condition(rule.activation, events.latest_value_rows)
            self._may_activate[index] = meets_condition | is_sampled
            self._must_activate[index] = meets_condition & (not is_sampled)
            classes = self._priority_classes[:, index]
            for history in self._histories[index]:
                classes[is_lost[:, index] & history.has_pending_target] = OVERDUE
            if rule.constraint.template in ("Init", "End"):
                needs_activation = (log.lengths == 0) | (rule.constraint.template == "End")
                classes[needs_activation & ~self._may_activate[index]] = EXCLUDED
        for index, scope in rules.scopes.items():
            is_undetermined = np.zeros(len(log), bool)  # A sampled first value may still bring the case into scope.
            for name in {attribute.name for attribute in get_attribute_references(scope)} & set(sampled_attributes):
                is_undetermined |= ~events.attributes.get_first_values(name).is_present
            is_outside = ~events.attributes.evaluate_scope(scope)
            classes = self._priority_classes[:, index]
            classes[is_outside] = np.where(is_undetermined, np.maximum(classes, SEARCHED), EXCLUDED)[is_outside]

    def get_priorities(self, case: int) -> tuple[int, ...]:
        """The indices of the rules to enforce: guaranteed ones, then the others, then lost ones that await a target."""
        classes = self._priority_classes[case]
        return tuple(classes.argsort(kind="stable")[: np.count_nonzero(classes != EXCLUDED)].tolist())

    def is_overdue(self, case: int, rule_index: int) -> bool:
        return self._priority_classes[case, rule_index] == OVERDUE

    def create_monitor(self, case: int, rule_index: int, component_index: int) -> Monitor:
        """A monitor over activity names, for a component that `iter_components` lists.

        It is exact for a guaranteed rule. For any other it accepts every suffix that some sampled values could make
        compliant: a condition on a sampled attribute, a correlation, or the length of a wait, is taken to come out in
        the suffix's favour.
        """
        history = self._histories[rule_index][component_index]
        component = history.component
        can_activate = self._may_activate if component.is_minimum else self._must_activate
        constraint = component.create_activity_constraint(bool(can_activate[rule_index][case]), history.shortest_bounds)
        return history.create_monitor(case, constraint)

    def create_pause_monitors(
        self,
        case: int,
        rule_index: int,
        select_symbols: Callable[[tuple[str, ...]], frozenset[Hashable]] = _select_names,
    ) -> list[Monitor]:
        """An `ImmediateResume` monitor if a pause could make an event of the rule too early, and otherwise none."""
        for history in self._histories.get(rule_index, ()):
            if history.due_times and (pause := history.due_times.window.pause) and history.component.can_force_delay:
                resuming = select_symbols(pause.resume_activities) if pause.resume_activities else None
                constraint = ImmediateResume(select_symbols(pause.activities), resuming)
                return [constraint.create_monitor(bool(history.due_times.is_case_paused[case]), 0)]
        return []

    def create_sample_monitors(
        self, case: int, rule_index: int, samples: LogIndex, sample: int, bounds: Sequence[Bounds] | None = None
    ) -> list[Monitor]:
        """Exact monitors for one continuation, whose attribute values are known.

        Args:
            case: The index of the prefix.
            rule_index: The index of a rule with a window.
            samples: Prefixes together with their continuations.
            sample: The index in `samples` of one that continues `case`. A symbol is an event's index in it.
            bounds: For each component, those of the windows that its events open. By default, `safe_bounds`.
        """
        start, stop = samples.log.case_offsets[sample : sample + 2].tolist()

        def select_symbols(events: NDArray) -> frozenset[Hashable]:
            return frozenset((events[events.searchsorted(start) : events.searchsorted(stop)] - start).tolist())

        monitors = self.create_pause_monitors(
            case, rule_index, lambda names: select_symbols(samples.find_events(names))
        )
        for component_index, history in enumerate(self._histories[rule_index]):
            component = history.component
            rule = component.rule

            @cache
            def is_correlated(activation: int, target: int, rule: MPDeclareConstraint = rule) -> bool:
                pair = np.array([start + activation]), np.array([start + target])
                return bool(samples.attributes.evaluate_condition(rule.correlation, *pair)[0])

            activations = select_symbols(find_activations(rule, samples, component.activation_argument))
            targets = select_symbols(samples.find_events(component.target_activities))
            correlation = is_correlated if rule.correlation else None
            component_bounds = bounds[component_index] if bounds else history.safe_bounds
            constraint = component.create_constraint(activations, targets, component_bounds, correlation)
            monitors.append(history.create_monitor(case, constraint))
        return monitors

    def list_bounds(
        self, rule_index: int, samples: LogIndex, suffix_lengths: NDArray, uses_safe_bounds: bool
    ) -> list[list[Bounds]]:
        """Measure the windows that the events of each continuation open at their present times, without pauses.

        Args:
            rule_index: The index of a rule with a window.
            samples: Prefixes together with their continuations.
            suffix_lengths: `(num_samples,)` the number of events in each continuation.
            uses_safe_bounds: Whether to return `safe_bounds` instead, which hold at any time.

        Returns:
            For each sample, the `bounds` for `create_sample_monitors`.
        """
        histories = self._histories[rule_index]
        window = histories[0].component.rule.window
        assert window
        window = replace(window, pause=None)
        if uses_safe_bounds or window.is_plain or window.due_attribute:
            return [[history.safe_bounds for history in histories]] * len(suffix_lengths)
        due_times = DueTimes(window, samples)
        suffix_starts = samples.log.case_offsets[1:] - suffix_lengths
        bounds: list[list[Bounds]] = [[] for _ in suffix_lengths]
        for history in histories:
            component = history.component
            origins = samples.log.case_offsets[:-1]
            if component.semantics:
                origins = samples.find_events(component.origin_activities)
            origins = origins[origins >= suffix_starts[samples.cases[origins]]]
            times = samples.timestamps[origins]
            durations = [
                np.maximum(due_times.compute_lower(origins), times) - times,
                due_times.compute_upper(origins) - times,
            ]
            offsets = origins.searchsorted(samples.log.case_offsets).tolist()
            for sample_bounds, (start, stop) in zip(bounds, pairwise(offsets), strict=True):
                groups = [column[start:stop].tolist() for column in durations[: len(window.bounds)]]
                ranges = [(min(group), max(group)) for group in groups if group]
                sample_bounds.append(history.select_bounds(ranges) if ranges else component.nominal_bounds)
        return bounds


def _reads_any(rule: MPDeclareConstraint, attribute_names: Collection[str]) -> bool:
    return any(attribute.name in attribute_names for attribute in get_attribute_references(rule.activation))
