"""`Monitor`: the rules' verdicts on one growing history, for an agent loop."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.errors import InputError
from hf_ltl.logic.agents.history import Event, get_tool_name, parse_history
from hf_ltl.logic.agents.numbers import get_numeric_attributes, parse_number
from hf_ltl.logic.agents.states import StateGraph
from hf_ltl.logic.rule_set import MonitorVerdicts, RuleSet
from hf_ltl.logs.attributes import AttributeParser
from hf_ltl.logs.event_log import NO_TIME, EventLog, ParseMetadata
from hf_ltl.logs.local_time import EPOCH
from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.readers.transcripts import parse_scalars

type Time = datetime | str | float | None


class Monitor:
    """Judges the events of one case as they occur. Create it with `Rules.create_monitor`.

    A rule that the history has already lost judges further events as if the violating ones had not occurred. A `time`
    is a datetime, ISO 8601 text or Unix seconds, and by default now. A step under order rules is a cached lookup. Rules
    with clauses are evaluated on the whole history.
    """

    def __init__(
        self, graph: StateGraph, history: Iterable[Any] | None, case_attributes: Mapping[str, Any], carry_forward: bool
    ) -> None:
        rules = graph.rules
        self._rules = rules
        self._names = rules.names
        self._state = graph.start
        self._case_attributes = case_attributes
        self._carry_forward = carry_forward
        self._clause_indices = rules.clause_indices
        self._events: list[Event] = []  # Only for the rules with clauses.
        self._compliant_events: list[Event] = []  # Those of the first `_filtered_count` events that lose no such rule.
        self._filtered_count = 0
        self._numeric_names = {index: get_numeric_attributes(rules.members[index]) for index in self._clause_indices}
        timed_activities = {name for index in rules.windowed_indices for name in rules.members[index].activities}
        for activity, attributes, time in parse_history(history):
            self._state = self._state[_check_activity(activity)]
            if time is None and activity in timed_activities:
                raise InputError(
                    f"a rule has a window on {activity!r}, which has no time in the history. Pass tuples "
                    "(activity, attributes, time), or keep one monitor and call add_event"
                )
            if self._clause_indices:
                self._events.append(
                    Event(activity, dict(attributes or {}), None if time is None else _parse_time(time))
                )

    def add_event(self, activity: str, attributes: Mapping[str, Any] | None = None, time: Time = None) -> None:
        """Append an event, whether or not it violates a rule.

        Raises:
            InputError: If `activity` is no string, or `time` is invalid or precedes the last event's.
        """
        next_state = self._state[activity if type(activity) is str else _check_activity(activity)]
        if self._clause_indices:
            self._events.append(self._create_event(activity, attributes, time))
        self._state = next_state

    def check_event(self, activity: str, attributes: Mapping[str, Any] | None = None, time: Time = None) -> list[str]:
        """Return the rules that such an event would violate, without adding it.

        If it would violate none by itself but leave some that cannot all hold, those are returned. A deadline that has
        passed before the event is not held against it.

        Raises:
            InputError: As for `add_event`.
        """
        rule_indices: Iterable[int] = self._state.find_violations(
            activity if type(activity) is str else _check_activity(activity)
        )
        if self._clause_indices:
            [is_lost] = self._find_newly_lost([self._create_event(activity, attributes, time)])
            rule_indices = sorted({*rule_indices, *compress(self._clause_indices, is_lost)})
        return [self._names[index] for index in rule_indices]

    def get_allowed_activities(self, names: Iterable[str], time: Time = None) -> list[str]:
        """Return those of `names` that may come next. A condition on the event's attributes is left to `check_event`.

        The rules must stay satisfiable by the activities that they name or that are among `names`.
        """
        if isinstance(names, str):
            raise InputError(f"names must be a list of activities, not the string {names!r:.60}")
        names = list(map(_check_activity, names))
        is_alphabet_closed = set(self._rules.activities).issuperset(names)
        names = [name for name in names if not self._state.find_violations(name, is_alphabet_closed)]
        is_decided = [
            self._case_attributes.keys() >= {*self._rules.members[index].attributes} for index in self._clause_indices
        ]
        if not (names and any(is_decided)):
            return names
        event = self._create_event("", None, time)
        is_lost = self._find_newly_lost([event._replace(activity=name) for name in names])
        return list(compress(names, ~is_lost[:, is_decided].any(axis=1)))

    def filter_tools[Tool](self, tools: Iterable[Tool], time: Time = None) -> list[Tool]:
        """Return the `tools` that `get_allowed_activities` allows. Each is a schema, a function or a name."""
        tools = list(tools)
        names = list(map(get_tool_name, tools))
        allowed_names = set(self.get_allowed_activities(names, time))
        return [tool for tool, name in zip(tools, names, strict=True) if name in allowed_names]

    def can_terminate(self, time: Time = None) -> bool:
        """Return whether the case may end now without violating a rule that could still hold."""
        if not self._clause_indices:
            return self._state.can_terminate
        is_open = self._compute_masks(time)[1]
        is_conflicting = self._state.is_open & self._state.can_terminate
        return not (is_open & ~is_conflicting).any()

    def get_lost_rules(self, time: Time = None) -> list[str]:
        """Return the rules that no continuation satisfies."""
        return list(compress(self._names, self._compute_masks(time)[0]))

    def get_open_rules(self, time: Time = None) -> list[str]:
        """Return the rules that are not lost, but would be violated if the case ended now."""
        return list(compress(self._names, self._compute_masks(time)[1]))

    def _compute_masks(self, time: Time) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        is_lost = self._state.is_lost.copy()
        is_open = self._state.is_open.copy()
        if self._clause_indices:
            verdicts = self._compute_verdicts([self._events], self._create_event("", None, time).time)
            is_lost[self._clause_indices] = verdicts.lost[0]
            is_open[self._clause_indices] = verdicts.open[0] & ~verdicts.lost[0]
        return is_lost, is_open

    def _create_event(self, activity: str, attributes: Mapping[str, Any] | None, time: Time) -> Event:
        if not isinstance(attributes, Mapping | None):
            raise InputError(f"attributes must be a dictionary, not {attributes!r:.60}. Parse JSON text first")
        if not self._rules.uses_times:
            return Event(activity, dict(attributes or {}))
        event_time = datetime.now().astimezone() if time is None else _parse_time(time)
        last_time = next((event.time for event in reversed(self._events) if event.time), event_time)
        if time is not None and event_time < last_time:
            raise InputError(f"time must not precede the last event's, {last_time.isoformat()}, but is {time}")
        return Event(activity, dict(attributes or {}), max(event_time, last_time))

    def _find_newly_lost(self, candidates: Sequence[Event]) -> NDArray[np.bool_]:
        """Return `(num_candidates, num_rules_with_clauses)`. The candidates have one time."""
        was_lost, is_newly_lost = self._evaluate_next_events(self._events, candidates)
        if was_lost.any():
            for event in self._events[self._filtered_count :]:
                if not self._evaluate_next_events(self._compliant_events, [event])[1].any():
                    self._compliant_events.append(event)
            self._filtered_count = len(self._events)
            is_newly_lost |= was_lost & self._evaluate_next_events(self._compliant_events, candidates)[1]
        return is_newly_lost

    def _evaluate_next_events(self, history: list[Event], candidates: Sequence[Event]) -> tuple[NDArray, NDArray]:
        """Return the rules with clauses that `history` has lost, and for each candidate the others that it loses."""
        is_lost = self._compute_verdicts(
            [history, *([*history, event] for event in candidates)], candidates[0].time
        ).lost
        return is_lost[0], is_lost[1:] & ~is_lost[0]

    def _compute_verdicts(self, cases: Sequence[list[Event]], time: datetime | None) -> MonitorVerdicts:
        """Evaluate the rules with clauses as `check` does, on a log of `cases`."""
        rules: RuleSet = self._rules.rules_with_clauses
        events = [event for case in cases for event in case]
        parser = AttributeParser(LogOptions(decimal="."), None)
        numeric_names = set().union(*self._numeric_names.values())

        def build_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
            values = [
                {
                    name: parse_number(record.get(name)) if name in numeric_names else record.get(name)
                    for name in rules.attributes
                }
                for record in records
            ]
            return parse_scalars(values, parser)

        case_attributes = build_columns([self._case_attributes] * len(cases))
        missing_columns = {
            name: pa.nulls(len(events), pa.string()) for name in rules.attributes if name not in case_attributes
        }
        times = np.array([_to_microseconds(event.time) for event in events], np.int64)
        utc_offsets = [(event.time or time or EPOCH).utcoffset() or timedelta() for event in events]
        log = replace(
            EventLog.from_traces([""] * len(cases), [[event.activity for event in case] for case in cases], times),
            utc_offset_minutes=np.array([offset // timedelta(minutes=1) for offset in utc_offsets], np.int16),
            attributes=missing_columns | build_columns([event.attributes or {} for event in events]),
            case_attributes=case_attributes,
            metadata=ParseMetadata(is_transcript=not self._carry_forward, has_times_of_day=True),
        )
        verdicts = rules.compute_verdicts(log, None if time is None else np.int64(_to_microseconds(time)))
        is_invalid = [[self._has_invalid_number(case, index) for index in self._clause_indices] for case in cases]
        return replace(verdicts, lost=verdicts.lost | is_invalid)

    def _has_invalid_number(self, events: Sequence[Event], rule_index: int) -> bool:
        """Return whether an event that the rule names has something else where the rule needs a number."""
        activities = self._rules.members[rule_index].activities
        values = (
            (event.attributes or {}).get(name)
            for event in events
            if event.activity in activities
            for name in self._numeric_names[rule_index]
        )
        return any(value not in (None, "") and parse_number(value) is None for value in values)


def _check_activity(activity: Any) -> str:
    if not isinstance(activity, str):
        raise InputError(f"an activity must be a string, not {activity!r:.60}")
    return activity


def _parse_time(time: Any) -> datetime:
    """A time without a UTC offset is local, as `datetime.now()` is."""
    try:
        parsed = datetime.fromisoformat(str(time)) if isinstance(time, str | date) else datetime.fromtimestamp(time)
    except TypeError, ValueError, OverflowError, OSError:
        raise InputError(f"time must be a datetime, ISO 8601 text or Unix seconds, not {time!r:.60}") from None
    return parsed if parsed.tzinfo else parsed.astimezone()


def _to_microseconds(time: datetime | None) -> int:
    return NO_TIME if time is None else (time - EPOCH) // timedelta(microseconds=1)
