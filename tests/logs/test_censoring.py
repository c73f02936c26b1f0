import numpy as np

from hf_ltl.logs import EventLog
from hf_ltl.logs.censoring import estimate_completion_probability, has_sufficient_follow_up


def test_the_completion_probability_depends_on_the_start_time_and_not_on_the_duration():
    starts = np.arange(100)
    ends = np.minimum(starts + np.where(starts % 2, 20, 0), 99)
    log = EventLog.from_traces(
        list(map(str, starts)), [["Order", "Pay"]] * 100, np.column_stack([starts, ends]).ravel()
    )
    probabilities = estimate_completion_probability(log)
    assert probabilities.tolist() == [1] * 80 + [0.5] * 20
    assert has_sufficient_follow_up(probabilities).tolist() == [True] * 80 + [False] * 20
    assert estimate_completion_probability(log, cutoff_time=200).min() == 1


def test_without_times_the_completion_probability_is_one():
    assert estimate_completion_probability(EventLog.from_traces(["1"], [["Order"]])).tolist() == [1]
