"""Small logs with times in days, and their truncation at a day."""

import numpy as np

from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.logs import EventLog
from hf_ltl.logs.local_time import DAY

START_TIME = 19_000 * DAY + 1_000_000  # not midnight, which would make the log date-only


def to_time(day):
    return START_TIME + round(day * DAY)


def make_timed_log(cases, end_day=np.inf):
    """Build a log from lists of (activity, day), without the events after `end_day`."""
    cases = [known for case in cases if (known := [event for event in case if event[1] <= end_day])]
    times = np.array([to_time(day) for case in cases for _, day in case])
    traces = [[activity for activity, _ in case] for case in cases]
    return EventLog.from_traces([f"case {index}" for index in range(len(cases))], traces, times)


def observe_until(cases, end_day):
    return ObservedCases.from_log(make_timed_log(cases, end_day), to_time(end_day))
