"""Train a `DMPModel` to imitate 2-D demonstrations, then fine-tune it under each of five temporal rules.

    python scripts/imitate_paths.py --plot paths.png

The settings were chosen with `--split validation`. The default split is a separate draw, for reporting only.
"""

import argparse
import tempfile
import time
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from torch import Tensor
from torch.utils.data import StackDataset
from transformers import PrinterCallback, TrainerCallback, TrainerState, TrainingArguments, set_seed

from hf_ltl.signals import DMPConfig, DMPModel, SignalLoss, SignalTrainer

SPLIT_SEEDS = {"train": 1, "validation": 2, "test": 3}
CONFIG = DMPConfig(context_size=2, num_basis_functions=10)
SIGNAL_WEIGHT = 1.0
FINAL_GAMMA = 0.0005
# The loss barely rewards a safety margin, so training tightens each rule by this much. Evaluation uses the exact rule.
MARGIN = 0.02
WALL_X = 0.6
WALL_Y = 0.4


class Disc(NamedTuple):
    x: float
    y: float
    radius: float

    def format_containment(self, margin: float) -> str:
        """Return the comparison that holds inside this disc, with the radius reduced by `margin`."""
        return f"(dist((x, y), ({self.x}, {self.y})) <= {self.radius - margin:g})"


class Task(NamedTuple):
    name: str
    obstacles: tuple[Disc, ...] = ()
    waypoints: tuple[Disc, ...] = ()
    is_ordered: bool = False
    has_wall: bool = False  # whether y <= WALL_Y must hold until x >= WALL_X
    initial_gamma: float = 0.001

    def build_formula(self, margin: float = 0) -> str:
        conjuncts = [f"G !{disc.format_containment(-margin)}" for disc in self.obstacles]
        if self.is_ordered:
            first, second = self.waypoints
            conjuncts.append(f"F({first.format_containment(margin)} & F {second.format_containment(margin)})")
        else:
            conjuncts += [f"F {disc.format_containment(margin)}" for disc in self.waypoints]
        if self.has_wall:
            conjuncts.append(f"(y <= {WALL_Y - margin:g} U x >= {WALL_X + margin:g})")
        return " & ".join(conjuncts)


SOUTH = Disc(0.45, 0.1, 0.05)
WEST = Disc(0.2, 0.45, 0.05)
EAST = Disc(0.85, 0.6, 0.05)
TASKS = [
    Task("Avoid", obstacles=(Disc(0.4, 0.4, 0.1),)),
    Task("Patrol", waypoints=(WEST, EAST)),
    Task("Until", has_wall=True),
    Task("Compound", obstacles=(Disc(0.7, 0.55, 0.08),), waypoints=(SOUTH, EAST), has_wall=True),
    # This order opposes the demonstrations. With a small initial γ, trajectories converge halfway between the discs.
    Task("Sequence", waypoints=(EAST, WEST), is_ordered=True, initial_gamma=0.02),
]


class GammaAnnealingCallback(TrainerCallback):
    """Decays γ exponentially. A large γ finds the trajectory's overall shape, and a small one refines it."""

    def __init__(self, signal_loss: SignalLoss) -> None:
        self.signal_loss = signal_loss
        self.initial_gamma = signal_loss.gamma

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        progress = state.global_step / state.max_steps
        self.signal_loss.gamma = self.initial_gamma * (FINAL_GAMMA / self.initial_gamma) ** progress


def sample_demonstrations(split: str, num_examples: int) -> dict[str, Tensor]:
    """Sample noisy, unconstrained curves across the unit square. The context is the amplitudes of two lateral sines."""
    generator = torch.Generator().manual_seed(SPLIT_SEEDS[split])
    start, goal, context = torch.rand(3, num_examples, 2, generator=generator) * 2 - 1
    start = 0.1 + 0.1 * start
    goal = 0.9 + 0.1 * goal
    times = torch.linspace(0, 1, CONFIG.num_steps)[:, None]
    progress = 10 * times**3 - 15 * times**4 + 6 * times**5  # the minimum-jerk profile
    sine_basis = torch.sin(torch.pi * progress * torch.tensor([1, 2])) * torch.tensor([0.1, 0.04])
    lateral_offsets = (context @ sine_basis.T)[..., None] * torch.tensor([-1, 1])
    trajectories = start[:, None] + progress * (goal - start)[:, None] + lateral_offsets
    noise = 0.005 * torch.randn(trajectories.shape, generator=generator)
    return {"start": start, "goal": goal, "context": context, "labels": trajectories + noise}


def train_copy(model: DMPModel, signal_loss: SignalLoss, signal_weight: float, options: argparse.Namespace) -> DMPModel:
    """Return a trained copy of `model`."""
    model = deepcopy(model)
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = TrainingArguments(
            output_directory,
            max_steps=options.steps,
            per_device_train_batch_size=64,
            learning_rate=5e-3,
            lr_scheduler_type="cosine",
            warmup_steps=options.steps // 20,
            seed=options.seed,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = SignalTrainer(
            model=model,
            args=arguments,
            train_dataset=StackDataset(**sample_demonstrations("train", 4096)),
            signal_loss=signal_loss,
            signal_names=["x", "y"],
            signal_weight=signal_weight,
            callbacks=[GammaAnnealingCallback(signal_loss)],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return model.eval()


@torch.no_grad()
def evaluate_model(
    model: DMPModel, signal_loss: SignalLoss, eval_inputs: dict[str, Tensor]
) -> tuple[Tensor, float, float]:
    """Return the trajectories, the fraction of them that satisfy the formula, and the RMSE per coordinate."""
    output = model(**eval_inputs)
    x, y = output.trajectories.unbind(dim=2)
    satisfaction_rate = signal_loss.holds({"x": x, "y": y}).float().mean().item()
    return output.trajectories, satisfaction_rate, output.loss.sqrt().item()


def plot_trajectories(baseline_trajectories: Tensor, task_trajectories: list[Tensor], output_path: Path) -> None:
    figure = Figure(figsize=(12, 3.1), layout="constrained")
    for axes, task, trajectories in zip(
        figure.subplots(1, len(TASKS), sharey=True), TASKS, task_trajectories, strict=True
    ):
        for disc in task.obstacles:
            axes.add_patch(Circle((disc.x, disc.y), disc.radius, color="mistyrose"))
        if task.has_wall:
            axes.add_patch(Rectangle((-1, WALL_Y), 1 + WALL_X, 2, color="mistyrose"))
        for visit_number, disc in enumerate(task.waypoints, start=1):
            axes.add_patch(Circle((disc.x, disc.y), disc.radius, color="lightgreen"))
            if task.is_ordered:
                axes.text(disc.x, disc.y + 1.4 * disc.radius, str(visit_number), ha="center", color="darkgreen")
        baseline_lines = axes.plot(*baseline_trajectories[:8].permute(2, 1, 0), color="darkgrey", linewidth=0.8)
        constrained_lines = axes.plot(*trajectories[:8].permute(2, 1, 0), color="tab:blue", linewidth=0.8)
        axes.set(title=task.name, xlim=(-0.05, 1.05), ylim=(-0.05, 1.05), xticks=[0, 1], yticks=[0, 1], aspect="equal")
    labels = ["imitation alone", "with the rule's loss"]
    figure.legend([baseline_lines[0], constrained_lines[0]], labels, loc="outside lower center", ncols=2)
    figure.savefig(output_path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plot", type=Path, default=Path("paths.png"), help="where to save the figure")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--steps", type=int, default=2000, help="training steps per model")
    parser.add_argument("--seed", type=int, default=0, help="the seed for initialization and shuffling")
    options = parser.parse_args()
    start_time = time.perf_counter()
    eval_inputs = sample_demonstrations(options.split, 2000)
    set_seed(options.seed)
    baseline_model = train_copy(DMPModel(CONFIG), SignalLoss("true"), 0, options)
    print("| Task | Satisfied, with the loss | Without | Imitation RMSE, with the loss | Without |")
    print("|---|---|---|---|---|")
    task_trajectories = []
    for task in TASKS:
        signal_loss = SignalLoss(task.build_formula())
        baseline_trajectories, baseline_rate, baseline_rmse = evaluate_model(baseline_model, signal_loss, eval_inputs)
        model = train_copy(
            baseline_model, SignalLoss(task.build_formula(MARGIN), task.initial_gamma), SIGNAL_WEIGHT, options
        )
        trajectories, rate, rmse = evaluate_model(model, signal_loss, eval_inputs)
        task_trajectories.append(trajectories)
        print(f"| {task.name} | {rate:.2%} | {baseline_rate:.2%} | {rmse:.4f} | {baseline_rmse:.4f} |", flush=True)
    plot_trajectories(baseline_trajectories, task_trajectories, options.plot)
    print(f"\n{len(baseline_trajectories):,} {options.split} inputs; {time.perf_counter() - start_time:.0f} s in all")


if __name__ == "__main__":
    main()
