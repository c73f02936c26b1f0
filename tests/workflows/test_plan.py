from collections import Counter

import pytest

from hf_ltl import LTLTrainingArguments, activity_tokenizer
from hf_ltl.evaluation.budget import choose_num_samples
from hf_ltl.workflows.plan import choose_training_settings, split_validation_cases
from tests.models.tiny import MODEL_KINDS, create_tiny_model


def create_distinct_traces(count, length=1):
    return [[f"activity {case}"] * length for case in range(count)]


@pytest.mark.parametrize(("case_count", "expected_count"), [(1, 0), (29, 0), (30, 3), (200, 20), (9000, 500)])
def test_a_tenth_is_held_out_unless_that_is_too_few_or_too_many(case_count, expected_count):
    fit_indices, validation_indices = split_validation_cases([1] * case_count, seed=0)
    assert len(validation_indices) == expected_count
    assert sorted(fit_indices + validation_indices) == [*range(case_count)]


def test_all_copies_of_a_case_are_on_one_side():
    weights = [1 + case % 5 for case in range(100)]
    fit_indices, validation_indices = map(Counter, split_validation_cases(weights, seed=0))
    assert not fit_indices.keys() & validation_indices.keys()
    assert [(fit_indices + validation_indices)[case] for case in range(100)] == weights


def test_copies_do_not_grow_the_validation_cases_past_their_limit():
    assert len(split_validation_cases([20] * 1000, seed=0)[1]) == 500


def test_the_seed_picks_validation_cases_from_the_entire_period():
    first, again, other = (split_validation_cases([1] * 400, seed)[1] for seed in (0, 0, 1))
    assert first == again != other
    assert {case // 100 for case in first} == {0, 1, 2, 3}


def test_steps_grow_with_the_variety_of_a_log_within_bounds():
    def get_max_steps(traces):
        return choose_training_settings(traces, True, {})["max_steps"]

    tiny, medium, large, huge = (
        get_max_steps(create_distinct_traces(case_count, 100)) for case_count in (1, 400, 10_000, 30_000)
    )
    assert 0 < tiny < medium < large == huge
    assert get_max_steps(create_distinct_traces(400, 100) * 20) == medium


def test_the_best_model_is_kept_only_with_validation_cases():
    assert choose_training_settings(create_distinct_traces(50), True, {})["load_best_model_at_end"]
    assert not choose_training_settings(create_distinct_traces(5), False, {}).keys() & {
        "eval_strategy",
        "load_best_model_at_end",
    }


def test_chosen_epochs_are_not_overruled_by_planned_steps():
    assert "max_steps" not in choose_training_settings(create_distinct_traces(50), True, {"num_train_epochs": 2})


@pytest.mark.parametrize("has_validation_cases", [False, True])
@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"max_steps": 7, "learning_rate": 0.5},
        {"eval_steps": 7},
        {"save_steps": 7},
        {"eval_steps": 5, "save_steps": 10},
        {"save_strategy": "no"},
        {"eval_strategy": "epoch"},
        {"load_best_model_at_end": False},
    ],
    ids=str,
)
def test_overrides_are_kept_and_are_consistent_with_the_other_settings(tmp_path, has_validation_cases, overrides):
    args = LTLTrainingArguments(
        str(tmp_path), **choose_training_settings(create_distinct_traces(50), has_validation_cases, overrides)
    )
    assert {name: getattr(args, name) for name in overrides} == overrides


def test_a_small_log_gets_more_samples_and_long_cases_get_smaller_batches():
    long_traces = [[str(case)] * 2000 for case in range(20)]
    lstm, gpt = (create_tiny_model(kind, activity_tokenizer(["a"])) for kind in MODEL_KINDS)
    assert choose_num_samples([["a", "b"]] * 50_000, gpt) == 64
    assert [choose_num_samples([["a"] * 200], model) for model in (lstm, gpt)] == [64, 32]
    assert [choose_num_samples(long_traces, model) for model in (lstm, gpt)] == [64, 16]
    assert choose_training_settings(long_traces, False, {})["per_device_train_batch_size"] == 2
    assert choose_training_settings([["a", "b"]], False, {})["per_device_train_batch_size"] == 64
