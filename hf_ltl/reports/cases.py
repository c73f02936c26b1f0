"""The worklist's entry for one case, independent of the output format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from hf_ltl.reports.formatting import format_activity
from hf_ltl.reports.time_formatting import LocalTimeFormatter, parse_iso_time

type Prediction = Mapping[str, Any]

# The labels of a rule's state.
OVERDUE = "Overdue"
LOST = "Lost"
HIGH_RISK = "High risk"
AT_RISK = "At risk"
LOW_RISK = "Low risk"
OPEN = "Open"  # with an unknown risk
NO_RISK = "No risk seen"
NOT_LOST = "Not lost"

MIN_HIGH_RISK = 0.5
MIN_AT_RISK = 0.1

_CHANGE_LABELS = {"new": "New", "newly_lost": "Newly lost", "risk_up": "Risk up", "risk_down": "Risk down"}
_MIN_RUNNING_PROBABILITY = 0.001  # Below it, the forecast treats a case as complete.


class RuleStatus(NamedTuple):
    """The state of one rule in one case."""

    rule: str
    state: str
    risk: float | None = None  # the probability that the case violates the rule
    due: date | None = None
    seconds_until_due: float | None = None
    is_paused: bool = False
    owed_activities: Sequence[str] = ()  # Any of them fulfils the rule.

    @property
    def label(self) -> str:
        """The state, and whether the deadline's clock is stopped."""
        return f"{self.state}, paused" if self.is_paused else self.state

    @property
    def is_lost(self) -> bool:
        """Whether the rule is permanently violated."""
        return self.state in (OVERDUE, LOST)


class WhatIfOutcome(NamedTuple):
    """The forecast for a case, given that a likely next activity occurs at the cutoff time."""

    activity: str
    probability: float
    overall_risk: float | None
    remaining_seconds: list[float]  # low, median and high; empty without timestamps
    rank: int | None  # by risk; None if sampling error could explain every difference


@dataclass(frozen=True, slots=True)
class Case:
    """A case and its prediction. Dates and times are local, as `LocalTimeFormatter.to_local` returns them."""

    index: int  # in the log
    id: str
    prediction: Prediction
    last_activity: str | None
    last_observation_time: date | None
    time_since_last_event: float | None  # the time since the last event, in seconds
    remaining_seconds: list[float]  # low, median and high; empty without timestamps
    completion_times: list[date | None]  # one for each of `remaining_seconds`
    rule_statuses: list[RuleStatus]  # the rules that are lost, owed or at risk, in descending order of severity

    @property
    def running_probability(self) -> float | None:
        return self.prediction.get("running_probability")

    @property
    def is_running(self) -> bool:
        return _is_running(self.prediction)

    @property
    def is_stalled(self) -> bool:
        return bool(self.prediction.get("stalled"))

    @property
    def overall_risk(self) -> float | None:
        return self.prediction.get("overall_risk")

    @property
    def horizon_risk(self) -> float | None:
        return self.prediction.get("horizon_risk")

    @property
    def change(self) -> str | None:
        return _CHANGE_LABELS.get(self.prediction.get("change") or "")

    @property
    def risk_factors(self) -> list[dict[str, Any]]:
        return self.prediction.get("risk_factors") or []

    @property
    def obligations(self) -> list[RuleStatus]:
        """The rules that await an activity: those that can still hold, by due time, and then the overdue ones."""
        statuses = (status for status in self.rule_statuses if status.owed_activities and self.is_running)
        return sorted(statuses, key=lambda status: (status.is_lost, status.due is None, status.seconds_until_due or 0))

    @property
    def overdue_rules(self) -> list[RuleStatus]:
        return [status for status in self.rule_statuses if status.state == OVERDUE]

    @property
    def lost_rules(self) -> list[RuleStatus]:
        return [status for status in self.rule_statuses if status.is_lost]

    @property
    def highest_risk_rule(self) -> RuleStatus | None:
        return next((status for status in self.rule_statuses if not status.is_lost), None)

    @property
    def status(self) -> str:
        if not self.is_running:
            return "Probably ended" if (self.running_probability or 0) >= _MIN_RUNNING_PROBABILITY else "Ended"
        if self.overdue_rules:
            return "Overdue, stalled" if self.is_stalled else OVERDUE
        return "Stalled" if self.is_stalled else "Running"

    @property
    def next_activity(self) -> str | None:
        candidates = self.prediction.get("likely_next")
        return format_activity(candidates[0]["activity"]) if candidates else None

    @property
    def has_ending(self) -> bool:
        """Whether the predicted suffix is shown. One that the length limit has cut off is no way to end."""
        return self.is_running and not self.prediction.get("suffix_truncated")

    @property
    def suffix_violations(self) -> list[str]:
        """The rules that the predicted suffix violates although they are not lost."""
        lost_rules = self.prediction.get("lost_rules", ())
        return [rule for rule in self.prediction["broken_rules"] if rule not in lost_rules]

    @property
    def suffix_text(self) -> str:
        """The predicted suffix, run-length encoded, followed by its `suffix_violations`."""
        if not self.has_ending:
            return ""
        parts = []
        for activity, run in groupby(self.prediction["suffix"]):
            run_length = len(list(run))
            parts.append(activity if run_length == 1 else f"{activity} ({run_length} times)")
        text = " > ".join(parts) or format_activity(None)
        violations = self.suffix_violations
        return f"{text} (but this breaks {'; '.join(violations)})" if violations else text

    @property
    def what_if_outcomes(self) -> list[WhatIfOutcome]:
        return [
            WhatIfOutcome(
                format_activity(entry["activity"]),
                entry["probability"],
                entry["overall_risk"],
                _get_remaining_seconds(entry),
                entry.get("rank"),
            )
            for entry in self.prediction.get("what_if") or ()
        ]


def iter_cases(
    time_formatter: LocalTimeFormatter, predictions: Sequence[Prediction], as_of: datetime | None, include_ended: bool
) -> Iterator[Case]:
    """Yield the running cases of `time_formatter.log`, or with `include_ended` all, in the log's order."""
    log = time_formatter.log
    indices = [index for index, prediction in enumerate(predictions) if include_ended or _is_running(prediction)]
    for index, last_time in zip(indices, time_formatter.iter_last_observation_times(indices), strict=True):
        prediction = predictions[index]
        trace = log.traces[index]
        cutoff_time = max(filter(None, (as_of, last_time)), default=None)  # A timestamp outlier can be after `as_of`.
        remaining_seconds = _get_remaining_seconds(prediction) if _is_running(prediction) else []
        completion_times = [
            time_formatter.to_local(cutoff_time + timedelta(seconds=seconds)) if cutoff_time else None
            for seconds in remaining_seconds
        ]
        time_since_last_event = time_formatter.compute_elapsed_seconds(last_time, cutoff_time) if as_of else None
        rule_statuses = sorted(_iter_rule_statuses(time_formatter, prediction, cutoff_time), key=_get_severity_key)
        yield Case(
            index,
            log.case_ids[index],
            prediction,
            trace[-1] if trace else None,
            time_formatter.to_local(last_time),
            time_since_last_event,
            remaining_seconds,
            completion_times,
            rule_statuses,
        )


def _is_running(prediction: Prediction) -> bool:
    probability = prediction.get("running_probability")
    return probability is None or probability > 0.5


def _get_remaining_seconds(prediction: Prediction) -> list[float]:
    seconds = prediction.get("remaining_seconds")
    return [seconds["low"], seconds["median"], seconds["high"]] if seconds else []


def _iter_rule_statuses(
    time_formatter: LocalTimeFormatter, prediction: Prediction, cutoff_time: datetime | None
) -> Iterator[RuleStatus]:
    predicted_risks = prediction["risk"]
    due_times = prediction.get("due") or {}
    lost_rules = prediction.get("lost_rules") or ()
    owed_activities = {entry["rule"]: entry["activities"] for entry in prediction.get("pending") or ()}
    open_rules = due_times | owed_activities
    risks = dict.fromkeys(open_rules, None if predicted_risks is None else 0.0)
    risks |= predicted_risks or {}
    risks |= dict.fromkeys(lost_rules, 1.0)
    for rule, risk in risks.items():
        if not (risk or rule in open_rules):
            continue
        due_time = parse_iso_time(due_times.get(rule))
        seconds_until_due = time_formatter.compute_elapsed_seconds(cutoff_time, due_time)
        if rule not in lost_rules:
            state = _classify_risk(risk)
        else:
            state = OVERDUE if due_time and (seconds_until_due or 0) <= 0 else LOST
        is_paused = rule in due_times and due_time is None
        due = time_formatter.to_local(due_time)
        yield RuleStatus(rule, state, risk, due, seconds_until_due, is_paused, owed_activities.get(rule, ()))


def _classify_risk(risk: float | None) -> str:
    if risk is None:
        return OPEN
    if risk >= MIN_HIGH_RISK:
        return HIGH_RISK
    return AT_RISK if risk >= MIN_AT_RISK else LOW_RISK


def _get_severity_key(status: RuleStatus) -> tuple[Any, ...]:
    due_key = status.due is None, status.seconds_until_due or 0
    return status.state != OVERDUE, status.state != LOST, -(status.risk or 0), due_key
