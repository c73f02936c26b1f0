import pytest
import torch
from torch.utils.data import StackDataset
from transformers import TrainingArguments

from hf_ltl.errors import InputError
from hf_ltl.signals import DMPConfig, DMPModel, SignalLoss, SignalTrainer

CONFIG = DMPConfig(num_steps=20, num_basis_functions=6, hidden_size=32)
SIGNAL_LOSS = SignalLoss("F(dist((x, y), (0.2, 0.6)) <= 0.1)", gamma=0.01)


class UpdateNormalizedModel(DMPModel):
    """Normalizes its loss by `num_items_in_batch`, as the models in transformers do."""

    def forward(self, start, goal, labels, **kwargs):
        output = super().forward(start, goal, labels=labels)
        output["loss"] = output.loss * labels.numel() / kwargs.get("num_items_in_batch", labels.numel())
        return output


def sample_straight_lines(num_examples, seed=0):
    start, goal = 0.2 * torch.rand(2, num_examples, 2, generator=torch.Generator().manual_seed(seed))
    goal = goal + 0.8
    labels = start[:, None] + torch.linspace(0, 1, CONFIG.num_steps)[:, None] * (goal - start)[:, None]
    return {"start": start, "goal": goal, "labels": labels}


def create_model(model_class=DMPModel):
    torch.manual_seed(0)
    return model_class(CONFIG)


def create_trainer(output_directory, model, columns, weight=1.0, names=("x", "y"), use_cpu=True, **settings):
    arguments = TrainingArguments(output_directory, use_cpu=use_cpu, save_strategy="no", disable_tqdm=True, **settings)
    dataset = StackDataset(**columns)
    return SignalTrainer(
        model, arguments, train_dataset=dataset, signal_loss=SIGNAL_LOSS, signal_names=names, signal_weight=weight
    )


def extract_signals(output):
    return dict(zip("xy", output.trajectories.unbind(dim=2), strict=True))


def compute_objective(model, columns, weight, lengths=None):
    output = model(**columns)
    return output.loss + weight * SIGNAL_LOSS(extract_signals(output), lengths).mean()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("weight", "expected_satisfaction_rate"), [(0, 0), (1, 1)])
def test_the_loss_makes_unseen_trajectories_satisfy_the_rule(tmp_path, weight, expected_satisfaction_rate, device):
    model = create_model()
    create_trainer(
        tmp_path, model, sample_straight_lines(64), weight, use_cpu=device == "cpu", max_steps=150, learning_rate=1e-2
    ).train()
    assert model.device.type == device
    output = model.cpu()(**sample_straight_lines(50, seed=1))
    assert SIGNAL_LOSS.holds(extract_signals(output)).float().mean() == expected_satisfaction_rate
    assert output.loss < 0.02


@pytest.mark.parametrize("model_class", [DMPModel, UpdateNormalizedModel])
@pytest.mark.parametrize(("batch_size", "accumulation_steps"), [(12, 1), (3, 4), (5, 3), (5, 8)])
def test_accumulation_gives_the_full_batch_update(tmp_path, model_class, batch_size, accumulation_steps):
    columns = sample_straight_lines(12)
    model = create_model(model_class)
    expected_model = create_model(model_class)
    compute_objective(expected_model, columns, 0.5).backward()
    torch.optim.SGD(expected_model.parameters(), lr=1).step()
    settings = {"per_device_train_batch_size": batch_size, "gradient_accumulation_steps": accumulation_steps}
    create_trainer(
        tmp_path, model, columns, 0.5, max_steps=1, optim="sgd", learning_rate=1, max_grad_norm=0, **settings
    ).train()
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict())


def test_evaluation_includes_the_rule_and_uses_lengths(tmp_path):
    columns = sample_straight_lines(12)
    model = create_model()
    lengths = torch.tensor([1, 2, 20] * 4)
    trainer = create_trainer(tmp_path, model, columns | {"lengths": lengths}, gradient_accumulation_steps=4)
    loss = trainer.evaluate(trainer.train_dataset)["eval_loss"]
    assert loss == pytest.approx(compute_objective(model, columns, 1, lengths).item(), rel=1e-5)
    assert loss != pytest.approx(compute_objective(model, columns, 1).item(), rel=1e-2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"names": ["x", "z"]}, "needs the signal 'y'"),
        ({"names": ["x", "y", "x"]}, "distinct names"),
        ({"names": ["x", "y", "z"]}, r"needs \[batch, time, 3\]"),
        ({"weight": -1}, "signal_weight"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        create_trainer(tmp_path, create_model(), sample_straight_lines(4), **settings).train()


def test_a_saved_model_contains_no_hub_token(tmp_path):
    create_trainer(tmp_path, create_model(), sample_straight_lines(4), hub_token="hf_planted").save_model()
    assert (tmp_path / "model.safetensors").exists()
    assert not [file for file in tmp_path.iterdir() if b"hf_planted" in file.read_bytes()]


def test_a_rank_that_does_not_save_writes_no_file(tmp_path, monkeypatch):
    trainer = create_trainer(tmp_path, create_model(), sample_straight_lines(4))
    monkeypatch.setattr(TrainingArguments, "should_save", False)
    trainer.save_model()
    assert not list(tmp_path.iterdir())
