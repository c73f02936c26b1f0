"""The parts of the hazard head's forecast, against brute force."""

import numpy as np
import pytest
import torch

from hf_ltl.decoding.reweighting import (
    compute_quantiles,
    compute_sample_cdf,
    find_target_seconds,
    fit_sample_weights,
    shrink_occurrence_probabilities,
)
from hf_ltl.decoding.samples import Samples
from hf_ltl.forecast.attributes import FIRST_VALUE_CODE, MISSING
from hf_ltl.forecast.embedding import CodeEmbedding
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.forecast.intercase import QueueHistory
from hf_ltl.logs import read_log
from hf_ltl.logs.snapshot import create_snapshot
from hf_ltl.training.hazard_examples import sample_examples
from tests.forecast.approvals import format_day, sample_events

ACTIVITIES = ["Approve", "Pay", "Reject", "Request", "Review"]
TERMINAL_SYMBOLS = [1, 2]


def encode_at(log, day):
    snapshot = create_snapshot(log, format_day(day))
    return EventFeatureExtractor(ACTIVITIES).encode(snapshot.log, snapshot.cutoff_time)


@pytest.mark.parametrize("day", [3, 20, 41.5])
def test_intercase_features_count_the_queues_and_read_no_later_event(day):
    log = read_log(sample_events(300, days=60))
    events = encode_at(log, day)
    last_indices = events.case_offsets[1:] - 1
    symbols = events.symbols[last_indices]
    arrival_times = events.times[last_indices]
    features, features_with_future = (
        QueueHistory(history, TERMINAL_SYMBOLS).compute_features(symbols, arrival_times, events.cutoff_times)
        for history in (events, encode_at(log, 100))
    )
    np.testing.assert_array_equal(features, features_with_future)
    is_same_queue = symbols[:, None] == symbols
    assert features[:, 0].tolist() == is_same_queue.sum(axis=1).tolist()
    assert features[:, 1].tolist() == (is_same_queue & (arrival_times < arrival_times[:, None])).sum(axis=1).tolist()
    assert set(features[:, -2]) == {np.isin(symbols, TERMINAL_SYMBOLS, invert=True).sum()}


def test_an_example_is_a_running_case_with_the_times_of_its_later_events():
    events = encode_at(read_log(sample_events(100, days=60)), 50)
    is_complete = np.isin(events.symbols[events.case_offsets[1:] - 1], TERMINAL_SYMBOLS)
    history = QueueHistory(events, TERMINAL_SYMBOLS)
    examples = sample_examples(events, is_complete * 1.0, history, [0, 1], 300, False, np.random.default_rng(0))
    assert len(examples.case_indices) > 250
    for row, (case_index, cutoff_time) in enumerate(zip(examples.case_indices, examples.cutoff_times, strict=True)):
        times = events.times[events.cases == case_index] - cutoff_time
        symbols = events.symbols[events.cases == case_index]
        end_time = times[-1] if is_complete[case_index] else np.inf
        activity_times = [times[(symbols == symbol) & (times > 0)].min(initial=np.inf) for symbol in (0, 1)]
        assert end_time > 0 and examples.durations[row].tolist() == [end_time, *activity_times]
        assert examples.features.codes[row, 0] == FIRST_VALUE_CODE + symbols[times <= 0][-1]
        assert examples.follow_up_times[row] == events.cutoff_times[case_index] - cutoff_time >= 0


def test_one_row_of_an_ordered_embedding_is_a_threshold():
    embedding = CodeEmbedding([4, 8], [False, True], 1)
    with torch.no_grad():
        embedding.weight[4 + FIRST_VALUE_CODE + 2] = 1
        vectors = embedding(torch.tensor([[MISSING, FIRST_VALUE_CODE + index] for index in range(6)]))[:, 0]
        embedding.weight.normal_()
        assert embedding(torch.tensor([[MISSING, MISSING]])).item() == 0
    assert vectors.sum() == pytest.approx(0, abs=1e-6)
    assert (vectors.diff() != 0).tolist() == [False, True, False, False, False]


def test_the_targets_of_a_sample_are_its_end_and_each_activity_s_first_event():
    samples = Samples(np.zeros(2, int), np.array([3, 1]), np.array([2, 0, 2, 1]), np.array([0, 5, 7, 3]), None)
    assert find_target_seconds(samples, [0, 2], 0).tolist() == [[12, 5, 0], [3, np.inf, np.inf]]
    assert find_target_seconds(samples, [0, 2], 1).tolist() == [[12, 5, 12], [3, np.inf, np.inf]]


@pytest.mark.parametrize("seed", range(5))
def test_reweighted_samples_reach_any_distribution_that_some_weights_give(seed):
    generator = torch.Generator().manual_seed(seed)
    sample_bins = torch.randint(21, (4, 3, 64), generator=generator)
    true_weights = (sample_bins[:, 0] / 6 + torch.rand(4, 64, generator=generator)).softmax(1)
    target_cdf = compute_sample_cdf(sample_bins, true_weights, 20)
    weights = fit_sample_weights(sample_bins, target_cdf)
    assert (compute_sample_cdf(sample_bins, weights, 20) - target_cdf).abs().max() < 0.04
    torch.testing.assert_close(weights.sum(1), torch.ones(4))


def test_quantiles_follow_the_samples_within_a_bin_and_interpolate_an_empty_one():
    cdf = np.array([[0, 0.2, 0.8]])
    quantiles = compute_quantiles(cdf, np.array([0, 10, 100]), np.array([[60, 60, 60, 500]]), [0.1, 0.5, 0.9])
    assert quantiles.tolist() == [[5, 60, 500]]


def test_the_samples_decide_whether_an_activity_occurs_only_where_they_nearly_agree():
    cdf = torch.tensor([0.1, 0.3]).repeat(1, 4, 1)
    shrink_occurrence_probabilities(cdf, torch.tensor([0, 0.02, 0.5, 0.98]).view(1, 4, 1))
    assert cdf[0, :, 1].tolist() == pytest.approx([0, 0.02, 0.3, 0.98], abs=0.005)
    torch.testing.assert_close(3 * cdf[..., 0], cdf[..., 1])
