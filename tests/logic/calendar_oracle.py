"""A reference implementation of due times that steps minute by minute, and random rules and cases for it.

Times are minutes since `START`. The cases lie around both clock changes, and some month ends and holidays.
"""

import calendar as stdlib_calendar
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from math import inf
from typing import NamedTuple
from zoneinfo import ZoneInfo

import holidays
import numpy as np
import pandas as pd

from hf_ltl.logic.syntax import declare
from hf_ltl.logs import LogOptions, read_log
from tests.logic.timed_oracle import evaluate_mp_declare_rule

START = datetime(2024, 1, 1, tzinfo=UTC)
MINUTE_COUNT = 520 * 1440
LOG_ZONE = "Europe/Rome"
FIRST_DATES = [date(2024, *day) for day in [(1, 29), (2, 28), (3, 8), (3, 28), (4, 24), (9, 25), (10, 25), (12, 23)]]


class Hours(NamedTuple):
    text: str
    ranges: dict  # by weekday: (first minute, end minute), which may exceed 1440
    zone: str = LOG_ZONE
    closed_dates: frozenset = frozenset()


CALENDARS = {
    "office": Hours(
        "Mon-Fri 09:00-12:30 13:30-17:00; Sat 09:00-12:00; holidays IT; closed 2024-12-24 2024-10-29..2024-10-30",
        {day: [(540, 750), (810, 1020)] for day in range(5)} | {5: [(540, 720)]},
        closed_dates=frozenset(
            [*holidays.IT(years=[2024, 2025]), date(2024, 12, 24), date(2024, 10, 29), date(2024, 10, 30)]
        ),
    ),
    "night": Hours(
        "Fri-Mon 22:00-02:30; Wed 00:00-24:00", {day: [(1320, 1590)] for day in (4, 5, 6, 0)} | {2: [(0, 1440)]}
    ),
    "remote": Hours(
        "Sun-Thu 01:30-10:00; zone America/New_York; holidays US",
        {day: [(90, 600)] for day in (6, 0, 1, 2, 3)},
        "America/New_York",
        frozenset(holidays.US(years=[2024, 2025])),
    ),
}
MONDAY_TO_FRIDAY = Hours("", {day: [(0, 1440)] for day in range(5)})
CALENDAR_LINES = [f"calendar {name}: {hours.text}" for name, hours in CALENDARS.items()]


class Clauses(NamedTuple):
    """A window. A bound is a count with the unit m, bd or mo."""

    lower: tuple | None = None
    upper: tuple | None = None
    calendar: str | None = None
    pausing: str = ""
    resuming: str = ""
    due_attribute: str | None = None

    def __str__(self):
        if self.due_attribute:
            return f"by A.{self.due_attribute}"
        lower, upper = ("".join(map(str, bound or ())) for bound in (self.lower, self.upper))
        text = f"within {lower}..{upper}" if lower else f"within {upper}"
        text += f" on {self.calendar}" if self.calendar else ""
        text += f" paused by {{{', '.join(self.pausing)}}}" if self.pausing else ""
        return text + (f" until {self.resuming}" if self.resuming else "")


def to_datetime(minute, zone=LOG_ZONE):
    return (START + timedelta(minutes=minute)).astimezone(ZoneInfo(zone))


def to_minute(instant):
    return (instant - START) / timedelta(minutes=1)


@cache
def list_local_minutes(zone):
    """Return the local time of every minute, in minutes since the local midnight that starts `START`."""
    offsets = [to_datetime(minute, zone).utcoffset() // timedelta(minutes=1) for minute in range(0, MINUTE_COUNT, 60)]
    return np.arange(MINUTE_COUNT) + np.repeat(offsets, 60)


def find_first_minute(local_time, zone):
    return int(np.argmax(list_local_minutes(zone) >= to_minute(local_time.replace(tzinfo=UTC))))


@cache
def list_open_minutes(name):
    hours = CALENDARS[name]
    open_local_minutes = []
    for day_index in range(-1, MINUTE_COUNT // 1440 + 1):
        day = START.date() + timedelta(day_index)
        for first, end in [] if day in hours.closed_dates else hours.ranges.get(day.weekday(), []):
            open_local_minutes += range(1440 * day_index + first, 1440 * day_index + end)
    return np.isin(list_local_minutes(hours.zone), open_local_minutes)


def compute_due_minute(clauses, bound, trace, origin):
    count, unit = bound
    start = trace[origin]["time"]
    if unit == "mo":
        local_time = to_datetime(start)
        year, month_index = divmod(12 * local_time.year + local_time.month - 1 + count, 12)
        day = min(local_time.day, stdlib_calendar.monthrange(year, month_index + 1)[1])
        return find_first_minute(local_time.replace(year, month_index + 1, day), LOG_ZONE)
    if unit == "bd":
        hours = CALENDARS.get(clauses.calendar, MONDAY_TO_FRIDAY)
        day = to_datetime(start, hours.zone).date()
        while count:
            day += timedelta(1)
            count -= day.weekday() in hours.ranges and day not in hours.closed_dates
        closing_time = datetime.combine(day, time()) + timedelta(minutes=hours.ranges[day.weekday()][-1][1])
        return find_first_minute(closing_time, hours.zone) - (0 if clauses.calendar else 1e-6)
    end = start + 45 * 1440
    is_counted = (
        list_open_minutes(clauses.calendar)[start:end].copy() if clauses.calendar else np.ones(end - start, bool)
    )
    is_paused = False
    for event, next_time in zip(trace, [*(event["time"] for event in trace[1:]), end], strict=True):
        stays_paused = is_paused and bool(clauses.resuming) and event["name"] not in clauses.resuming
        is_paused = event["name"] in clauses.pausing or stays_paused
        if is_paused:
            is_counted[max(event["time"] - start, 0) : max(next_time - start, 0)] = False
    counted_minutes = np.flatnonzero(is_counted)
    return start + int(counted_minutes[count - 1]) + 1 if len(counted_minutes) >= count else inf


def get_due_value(clauses, trace, index):
    values = (event.get(clauses.due_attribute) for event in reversed(trace[: index + 1]))
    value = next((value for value in values if value is not None), None)
    if value is None or clauses.due_attribute == "instant":
        return value
    return find_first_minute(datetime.combine(value + timedelta(1), time()), LOG_ZONE) - 1e-6


def evaluate_rule(rule, clauses, case):
    """Judge a complete case under `rule`, which was parsed from `clauses` and may have the scope `A.kind = x`."""
    _, trace = case
    if rule.scope and next((event["kind"] for event in trace if event.get("kind")), None) != "x":
        return True
    is_count = rule.formula.constraint.template in declare.COUNTING_TEMPLATES
    get_due_minute = cache(lambda bound, origin: compute_due_minute(clauses, bound, trace, origin))

    def is_in_window(_window, _trace, first_index, second_index, result_if_missing):
        if clauses.due_attribute:
            due_minute = get_due_value(clauses, trace, second_index if is_count else first_index)
            return result_if_missing if due_minute is None else trace[second_index]["time"] <= due_minute
        origin, later = sorted((first_index, second_index))
        lower = get_due_minute(clauses.lower, origin) if clauses.lower else -inf
        return lower <= trace[later]["time"] <= (get_due_minute(clauses.upper, origin) if clauses.upper else inf)

    return evaluate_mp_declare_rule(rule.formula, case, is_in_window)


def sample_clauses(rng, template, has_lower_bound=True):
    takes_due_date = template.endswith("Response") or template in declare.COUNTING_TEMPLATES
    unit = rng.choice(["m", "m", "m", "bd", "mo", *["by"] * takes_due_date])
    if unit == "by":
        return Clauses(due_attribute=rng.choice(["instant", "day"]))
    counts = sorted(rng.sample({"m": [1, 30, 210, 420, 600, 1500], "bd": [1, 2, 3, 5], "mo": [1, 2]}[unit], 2))
    lower, upper = ((count, unit) for count in counts)
    bounds = rng.choice([(None, lower), (None, upper), *[(lower, upper), (lower, None)] * has_lower_bound])
    calendar = None if unit == "mo" else rng.choice([None, *CALENDARS])
    pause = rng.choice([("", ""), ("w", ""), ("w", "r"), ("wa", ""), ("wb", "r"), ("w", "a")]) if unit == "m" else ()
    return Clauses(*bounds, calendar, *pause)


def sample_case(rng, clauses, max_length=6, first_dates=FIRST_DATES):
    """Many events fall on a due time of an earlier one, or a minute beside it."""
    minute = int(to_minute(datetime.combine(rng.choice(first_dates), time(), UTC))) + 30 * rng.randrange(4 * 48)
    trace = []
    for _ in range(rng.randint(1, max_length)):
        event = {"name": rng.choice("aaabbbwwr"), "time": minute, "kind": rng.choice(["x", "x", "y", None])}
        if rng.random() < 0.5:
            event |= {"instant": minute + rng.choice([-89, 1, 601, 3001]), "day": to_datetime(minute + 1000).date()}
        trace.append(event)
        origin = rng.randrange(len(trace))
        due_minutes = [compute_due_minute(clauses, bound, trace, origin) for bound in clauses[:2] if bound]
        due_minutes += [get_due_value(clauses, trace, origin) or inf] if clauses.due_attribute else []
        due_minutes = [
            round(due) for due in due_minutes if minute < due < min(MINUTE_COUNT - 80 * 1440, minute + 99_000)
        ]
        if due_minutes and rng.random() < 0.5:
            minute = rng.choice(due_minutes) + rng.choice([-1, 0, 0, 1])
        else:
            minute += rng.choice([0, 30, 90, 600, 1080, 2000])
    return {}, trace


def create_log(cases):
    rows = [
        {
            "case": str(case_index),
            "activity": event["name"],
            "time:timestamp": to_datetime(event["time"]).isoformat(),
            "kind": event.get("kind"),
            "instant": to_datetime(event["instant"]).isoformat() if "instant" in event else None,
            "day": event["day"].isoformat() if "day" in event else None,
        }
        for case_index, (_, trace) in enumerate(cases)
        for event in trace
    ]
    return read_log(pd.DataFrame(rows), LogOptions(timezone=LOG_ZONE, order="document"))
