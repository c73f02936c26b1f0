"""The checks that `SignalTrainer` shares with `LTLTrainer`."""

import pytest
import torch
from transformers import TrainingArguments

from hf_ltl import InputError
from hf_ltl.signals import SignalLoss, SignalTrainer

ROWS = [{"labels": torch.rand(3, 1)} for _ in range(4)]


class ConstantTrajectory(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.points = torch.nn.Parameter(torch.rand(3, 1))

    def forward(self, labels):
        trajectories = self.points.float().expand_as(labels)
        return {"loss": (trajectories - labels).square().mean(), "trajectories": trajectories}


def create_trainer(output_directory, **settings):
    args = TrainingArguments(str(output_directory), use_cpu=True, max_steps=1, **settings)
    signal_options = {"signal_loss": SignalLoss("G(x <= 1)"), "signal_names": ["x"]}
    return SignalTrainer(ConstantTrajectory(), args, train_dataset=ROWS, eval_dataset=ROWS, **signal_options)


@pytest.mark.parametrize(
    ("method", "batch_size_name"), [("train", "train_batch_size"), ("evaluate", "eval_batch_size")]
)
def test_a_data_loader_without_batches_is_refused(method, batch_size_name, tmp_path):
    with pytest.raises(InputError, match=f"dataloader_drop_last leaves no batch.*{batch_size_name}=8"):
        getattr(create_trainer(tmp_path, dataloader_drop_last=True), method)()


def test_evaluation_in_half_precision_leaves_the_weights_unrounded(tmp_path):
    trainer = create_trainer(tmp_path, bf16_full_eval=True)
    expected = trainer.model.points.detach().clone()
    trainer.evaluate()
    torch.testing.assert_close(trainer.model.points.detach(), expected, atol=0, rtol=0)
