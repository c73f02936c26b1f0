import numpy as np
import pytest

from hf_ltl.logs.simulate import simulate_claims
from hf_ltl.workflows.recency import compute_recency_weights


def simulate_drift(case_count, drift_index):
    """Claims, in which the first two activities are swapped from case `drift_index` on."""
    traces = simulate_claims(case_count, noise=0.05).traces
    return traces[:drift_index] + [trace[1::-1] + trace[2:] for trace in traces[drift_index:]]


@pytest.mark.parametrize("case_count", [100, 300, 1000])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_stationary_process_keeps_equal_weights(case_count, noise):
    has_recency_weights = [
        compute_recency_weights(simulate_claims(case_count, noise, seed).traces, case_count).max() > 1
        for seed in range(10)
    ]
    assert sum(has_recency_weights) <= 1  # allows one false positive


def test_after_a_change_later_cases_count_for_more_and_none_is_dropped():
    weights = compute_recency_weights(simulate_drift(500, drift_index=350), 500)
    assert weights[0] == 1
    assert (np.diff(weights) >= 0).all()
    assert weights[350:].sum() > weights[:350].sum()


def test_new_steps_at_the_end_are_a_change():
    traces = simulate_claims(400).traces
    assert (
        compute_recency_weights(traces[:280] + [[*trace, "Survey", "Archive"] for trace in traces[280:]], 400)[-1] > 1
    )


def test_cases_that_may_still_be_running_are_neither_favoured_nor_consulted():
    traces = simulate_drift(500, drift_index=300)
    weights = compute_recency_weights(traces, 420)
    assert weights[:420].tolist() == compute_recency_weights(traces[:420], 420).tolist()
    assert weights[419] > 1
    assert weights[420:].tolist() == [1] * 80
    assert compute_recency_weights(traces, 300).max() == 1


@pytest.mark.parametrize("finished_count", [0, 1, 99])
def test_few_finished_cases_show_no_change(finished_count):
    assert compute_recency_weights(simulate_drift(120, drift_index=60), finished_count).tolist() == [1] * 120


def test_a_log_of_one_event_a_case_is_stationary():
    assert compute_recency_weights([["a"]] * 200, 200).tolist() == [1] * 200
