import pytest
import torch
from transformers import EarlyStoppingCallback, trainer_utils

from hf_ltl.storage.checkpoints import list_checkpoints
from tests.models.tiny import MODEL_KINDS
from tests.training.updates import compute_update, create_trainer

SAVE_EVERY_STEP = {"save_strategy": "steps", "save_steps": 1, "save_total_limit": None}


def list_checkpoint_steps(output_directory):
    return [int(path.name.removeprefix("checkpoint-")) for path in list_checkpoints(output_directory)]


def create_early_stopping_trainer(output_directory, early_stopping_patience, **settings):
    """Create a trainer with a learning rate of 0, so that its first evaluation stays the best."""
    settings = SAVE_EVERY_STEP | {"eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True} | settings
    trainer = create_trainer(output_directory, "lstm", "local", "mixed", learning_rate=0, max_steps=11, **settings)
    trainer.add_callback(EarlyStoppingCallback(early_stopping_patience))
    return trainer


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_resuming_from_any_checkpoint_gives_the_same_weights(kind, tmp_path):
    settings = {"dropout": 0.3, "optim": "adamw_torch", "lr_scheduler_type": "cosine", "max_steps": 5}
    settings |= {
        "per_device_train_batch_size": 3,
        "gradient_accumulation_steps": 2,
        "train_sampling_strategy": "random",
    }
    expected = compute_update(create_trainer(tmp_path, kind, "gumbel", "mixed", **settings, **SAVE_EVERY_STEP))
    assert list_checkpoint_steps(tmp_path) == [1, 2, 3, 4, 5]
    for checkpoint in list_checkpoints(tmp_path):
        assert torch.equal(
            compute_update(create_trainer(tmp_path, kind, "gumbel", "mixed", **settings), str(checkpoint)), expected
        )


@pytest.mark.parametrize("step", [2, 4])
def test_a_resumed_run_stops_early_where_it_would_have(step, tmp_path):
    create_early_stopping_trainer(tmp_path, early_stopping_patience=3).train()
    assert list_checkpoint_steps(tmp_path) == [1, 2, 3, 4]
    assert (
        create_early_stopping_trainer(tmp_path, early_stopping_patience=3)
        .train(str(tmp_path / f"checkpoint-{step}"))
        .global_step
        == 4
    )


@pytest.mark.parametrize(("limit", "expected_steps"), [(1, [1]), (2, [1, 11]), (3, [1, 10, 11])])
def test_the_best_and_the_latest_checkpoints_are_kept(limit, expected_steps, tmp_path):
    create_early_stopping_trainer(tmp_path, early_stopping_patience=20, save_total_limit=limit).train()
    assert list_checkpoint_steps(tmp_path) == expected_steps


def test_a_checkpoint_does_not_contain_the_hub_token(tmp_path):
    create_trainer(tmp_path, "lstm", "local", "mixed", hub_token="hf_planted", **SAVE_EVERY_STEP).train()
    files = list(tmp_path.glob("checkpoint-*/*"))
    assert files
    assert not [path for path in files if b"hf_planted" in path.read_bytes()]


def test_intervals_given_as_fractions_cause_no_warning_on_resuming(tmp_path, monkeypatch):
    settings = {"max_steps": 4, "save_strategy": "steps", "save_steps": 0.5, "logging_steps": 0.3}
    create_trainer(tmp_path, "lstm", "none", "mixed", **settings).train()
    warnings = []
    monkeypatch.setattr(trainer_utils.logger, "warning_once", warnings.append)
    create_trainer(tmp_path, "lstm", "none", "mixed", **settings).train(str(tmp_path / "checkpoint-2"))
    assert not warnings
