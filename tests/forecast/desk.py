"""A simulated service desk with office hours, holidays and pauses, and the true risks of its tickets.

Agents work in office hours only. Tickets and customers' replies arrive at any hour. Times are local minutes since
`START`, and durations of work are in open minutes.
"""

from typing import NamedTuple

import holidays
import numpy as np
import pandas as pd

ZONE = "Europe/Rome"
RULES = [
    "calendar office: Mon-Fri 09:00-17:00; holidays IT",
    "SLA: Response[Open, Resolve] within 16h on office paused by Wait",
]
START = pd.Timestamp("2023-06-01")
EXPORT_TIME = pd.Timestamp("2024-03-20 12:00")
CUTOFF_TIMES = {
    "Friday afternoon": pd.Timestamp("2024-03-22 15:00"),
    "Monday morning": pd.Timestamp("2024-03-25 10:00"),
    "The Friday before Easter": pd.Timestamp("2024-03-29 15:00"),
}

_SLA_MINUTES = 16 * 60
_WAIT_PROBABILITY = 0.4
_MINUTES = pd.date_range(START, periods=400 * 1440, freq="min")
_IS_HOLIDAY = _MINUTES.normalize().isin(pd.to_datetime(list(holidays.IT(years=[2023, 2024]))))
_OPEN_MINUTES = np.flatnonzero((_MINUTES.weekday < 5) & _MINUTES.hour.isin(range(9, 17)) & ~_IS_HOLIDAY)


class Probe(NamedTuple):
    """A running ticket. Each event is given with the open hours since it occurred."""

    name: str
    events: dict[str, float]


PROBES = [
    Probe("new", {"Open": 0}),
    Probe("just assigned", {"Open": 2, "Assign": 0}),
    Probe("assigned earlier", {"Open": 7, "Assign": 4}),
    Probe("assigned long ago", {"Open": 12, "Assign": 10}),
    Probe("paused", {"Open": 11, "Assign": 9, "Wait": 1}),
    Probe("resumed", {"Open": 14, "Assign": 12, "Wait": 6, "Reply": 1}),
]


def sample_work_minutes(rng, count):
    """Return the open minutes before Assign, before Wait or Resolve, and between Reply and Resolve."""
    return rng.gamma(2, 60, count), rng.gamma(3, 170, count), rng.gamma(2, 180, count)


def add_open_minutes(minute, duration):
    return _OPEN_MINUTES[_OPEN_MINUTES.searchsorted(minute) + round(duration)]


def to_minute(timestamp):
    return (timestamp - START) // pd.Timedelta(minutes=1)


def create_frame(rows):
    events = pd.DataFrame(rows, columns=["case", "activity", "minute"])
    return events.assign(**{"time:timestamp": START + pd.to_timedelta(events.pop("minute"), unit="min")})


def simulate_desk(seed, ticket_count=3000):
    """Return an export of `EXPORT_TIME`, with local times that state no zone."""
    rng = np.random.default_rng(seed)
    end_minute = to_minute(EXPORT_TIME)
    rows = []
    for ticket, work_minutes in enumerate(zip(*sample_work_minutes(rng, ticket_count), strict=True)):
        minute = rng.integers(end_minute)
        events = {"Open": add_open_minutes(minute, rng.uniform(0, 480)) if rng.random() < 0.7 else minute}
        events["Assign"] = add_open_minutes(events["Open"], work_minutes[0])
        minute = add_open_minutes(events["Assign"], work_minutes[1])
        if rng.random() < _WAIT_PROBABILITY:
            events |= {"Wait": minute, "Reply": minute + round(rng.exponential(2 * 1440))}
            minute = add_open_minutes(events["Reply"], work_minutes[2])
        events["Resolve"] = minute
        rows += [(str(ticket), activity, minute) for activity, minute in events.items() if minute <= end_minute]
    return create_frame(rows)


def create_probes(cutoff_time):
    minute = to_minute(cutoff_time)
    return create_frame(
        [
            (probe.name, name, add_open_minutes(minute, -60 * hours))
            for probe in PROBES
            for name, hours in probe.events.items()
        ]
    )


def compute_true_risk(probe, sample_count=400_000):
    """Replace the finished steps by their known durations, and condition the current step on its time so far."""
    rng = np.random.default_rng(0)
    work_minutes = np.array(sample_work_minutes(rng, sample_count))
    waits = (rng.random(sample_count) < _WAIT_PROBABILITY) | ("Wait" in probe.events)
    is_consistent = np.ones(sample_count, bool)
    for step, (start, end) in enumerate([("Open", "Assign"), ("Assign", "Wait"), ("Reply", "Resolve")]):
        if end in probe.events:
            work_minutes[step] = 60 * (probe.events[start] - probe.events[end])
        elif start in probe.events:
            is_consistent = work_minutes[step] > 60 * probe.events[start]
    total_minutes = work_minutes[:2].sum(axis=0) + waits * work_minutes[2]
    return (total_minutes > _SLA_MINUTES)[is_consistent].mean()


def predict_probes(pipeline, cutoff_time):
    return pipeline(create_probes(cutoff_time), as_of=cutoff_time.isoformat())
