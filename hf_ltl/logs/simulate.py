"""A simulated insurance claims process, for the demo, the docs and the benchmarks."""

import random
from dataclasses import replace

import numpy as np

from hf_ltl.logs.arrays import to_string_array
from hf_ltl.logs.event_log import EventLog
from hf_ltl.logs.local_time import SECOND, format_iso_time
from hf_ltl.logs.snapshot import create_snapshot

CLAIM_RULES = (
    "Init[Register claim]",
    "Absence2[Register claim]",
    "Exclusive Choice[Approve, Reject]",
    "Precedence[Assess damage, Approve]",
    "Succession[Approve, Pay]",
    "Absence2[Pay]",
    "Alternate Succession[Request documents, Receive documents]",
    'G(Reject -> F "Notify customer")',
    "End[Close claim]",
)
"""Rules that every claim satisfies if `noise` is 0."""

OBLIGATIONS = (
    '"Decision in time": Response[Register claim, {Approve, Reject}] within 10d',
    '"Four eyes": Not Response[Assess damage, Approve] where same org:resource',
)
"""Rules that some claims of `simulate_export` violate."""

_MEDIAN_HOURS = {"Receive documents": 72, "Send reminder": 96, "Assess damage": 40, "Check for fraud": 48, "Pay": 30}
_CLERKS = ("Ada", "Ben", "Cem", "Dora")
_ASSESSORS = ("Eva", "Finn", "Gita")
_HOUR = 3_600_000_000  # in microseconds
_START_TIME = 473_352 * _HOUR  # 1 January 2024


def simulate_claims(cases: int, noise: float = 0.0, seed: int = 0) -> EventLog:
    """Simulate complete claims. One starts each hour, and its events are five hours apart.

    Args:
        cases: The number of cases.
        noise: The probability that an event is dropped, duplicated or swapped with its predecessor.
        seed: The random seed.

    Returns:
        A log with times and without attributes.
    """
    rng = random.Random(seed)
    traces = [_add_recording_noise(_sample_claim_trace(rng), noise, rng) for _ in range(cases)]
    hours = [case_index + 5 * position for case_index, trace in enumerate(traces) for position in range(len(trace))]
    times = _START_TIME + _HOUR * np.array(hours, np.int64)
    return EventLog.from_traces([f"claim-{case_index + 1}" for case_index in range(cases)], traces, times)


def simulate_export(cases: int, noise: float = 0.0, seed: int = 0) -> EventLog:
    """Simulate an export with running claims. About four start each day, with log-normal inter-event times.

    Args:
        cases: The number of cases.
        noise: As in `simulate_claims`.
        seed: The random seed.

    Returns:
        A log with times and `org:resource`, truncated at the start of the last case.
    """
    log = simulate_claims(cases, noise, seed)
    rng = random.Random(f"export {seed}")
    seconds = []
    resources = []
    for case_index, trace in enumerate(log.traces):
        hours = 6 * (case_index + rng.random())
        assessor = rng.choice(_ASSESSORS)
        for position, name in enumerate(trace):
            if position > 0:
                hours += _MEDIAN_HOURS.get(name, 8) * rng.lognormvariate(0, 0.6)
            is_self_approval = name == "Approve" and rng.random() < (0.6 if assessor == "Gita" else 0.05)
            resources.append(assessor if name == "Assess damage" or is_self_approval else rng.choice(_CLERKS))
            seconds.append(round(3600 * hours))
    times = _START_TIME + SECOND * np.array(seconds, np.int64)
    full_log = replace(log, times=times, attributes={"org:resource": to_string_array(resources).dictionary_encode()})
    return create_snapshot(full_log, format_iso_time(times[log.case_offsets[-2]])).log


def _sample_claim_trace(rng: random.Random) -> list[str]:
    trace = ["Register claim", "Check policy"]
    if rng.random() < 0.1:  # not covered
        return [*trace, "Reject", "Notify customer", "Close claim"]
    while rng.random() < 0.35:
        trace.append("Request documents")
        if rng.random() < 0.3:
            trace.append("Send reminder")
        trace.append("Receive documents")
    is_suspect = rng.random() < (0.5 if "Send reminder" in trace else 0.15)
    trace += rng.sample(["Assess damage", "Check for fraud"], 2) if is_suspect else ["Assess damage"]
    if rng.random() < (0.7 if is_suspect else 0.1):
        return [*trace, "Reject", "Notify customer", "Close claim"]
    final_activities = ["Notify customer", "Pay"] if rng.random() < 0.8 else ["Pay", "Notify customer"]
    return [*trace, "Approve", *final_activities, "Close claim"]


def _add_recording_noise(trace: list[str], noise: float, rng: random.Random) -> list[str]:
    recorded: list[str] = []
    for name in trace:
        noise_type = rng.choice(["missed", "doubled", "swapped"]) if rng.random() < noise else None
        if noise_type == "swapped":
            recorded.insert(-1, name)
        elif noise_type == "doubled":
            recorded += [name, name]
        elif noise_type != "missed":
            recorded.append(name)
    return recorded or trace
