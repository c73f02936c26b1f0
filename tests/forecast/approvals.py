"""A process with known branch probabilities and inter-event times.

After Request come Approve (60%), Reject (25%) or Review (15%), and after Review each of the first two with 50%.
Pay follows Approve. The requester approves in 30% of the approvals.
"""

import numpy as np
import pandas as pd

DAY = 86_400
START = pd.Timestamp("2022-01-01", tz="UTC")
MEDIAN_DAYS = {"Request": 2, "Review": 4, "Approve": 1}  # Until the next event.
PEOPLE = ["Ana Amberley", "Bo Birchwood", "Cy Cedarholm", "Di Dunmoor", "Ed Elmhurst"]
DEADLINE = "Deadline: Response[Request, {Approve, Reject}] within 3d"
FOUR_EYES = '"Four eyes": Not Response[Request, Approve] where same org:resource'
RULES = [DEADLINE, FOUR_EYES, "Absence[Reject]"]


def sample_events(num_cases, seed=0, days=365, time_scale=1):
    """Return a row per event. The cases start evenly over `days`, and `time_scale` multiplies all durations."""
    rng = np.random.default_rng(seed)
    rows = []
    for case_index in range(num_cases):
        trace = ["Request", rng.choice(["Approve", "Reject", "Review"], p=[0.6, 0.25, 0.15])]
        decision = rng.choice(["Approve", "Reject"])  # Drawn for every case, so that each consumes the generator alike.
        if trace[-1] == "Review":
            trace.append(decision)
        if trace[-1] == "Approve":
            trace.append("Pay")
        seconds = DAY * days * (case_index + rng.random()) / num_cases
        requester, *others = rng.permutation(PEOPLE)
        for name in trace:
            is_requester = name == "Request" or (name == "Approve" and rng.random() < 0.3)
            resource = requester if is_requester else rng.choice(others)
            rows.append((f"case {case_index}", str(name), round(seconds), str(resource)))
            seconds += time_scale * DAY * MEDIAN_DAYS.get(name, 0) * rng.lognormal(0, 0.7)
    return create_frame(rows)


def create_frame(rows):
    """Build a data frame from tuples of (case id, activity, seconds after `START`, resource)."""
    events = pd.DataFrame(rows, columns=["case", "activity", "time:timestamp", "org:resource"])
    return events.assign(**{"time:timestamp": START + pd.to_timedelta(events["time:timestamp"], unit="s")})


def format_day(days):
    return (START + pd.Timedelta(days=days)).isoformat()


def compute_days_after_request(events):
    """Return a data frame with a row per case and a column per activity."""
    times = events.pivot_table(index="case", columns="activity", values="time:timestamp", aggfunc="first")
    return times.sub(times["Request"], axis=0).apply(lambda column: column.dt.total_seconds() / DAY)
