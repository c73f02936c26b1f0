"""The experiment of Umili, Paludo Licks and Patrizi (2024), and its figure.

    python scripts/reproduce_paper.py --workers 2

For each random formula, models learn from compliant traces and then complete held-out prefixes, with no enforcement.
The arms differ in the logic loss alone: `none`, the `paper`'s, and the `default` one of `LTLTrainingArguments`.
Each run is appended to --results. Run the same command again to resume, or with more --seeds to add runs.

Formulas 0 to 24 are for reporting only. Choose settings on others, such as with --first-formula 100.
"""

import argparse
import json
import multiprocessing
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from transformers import PrinterCallback, TrainingArguments, set_seed

from hf_ltl import LTLTrainer, LTLTrainingArguments, Rules, activity_tokenizer, new_model
from hf_ltl.decoding.decoder import Decoder, Trace
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import compute_bootstrap_interval, score_decoder
from hf_ltl.logic.syntax.declare import BINARY_TEMPLATES, TEMPLATES

ACTIVITIES = ("a", "b", "c")
MAX_TERMS = 5
TRACE_LENGTH = 20
NUM_TRAIN_TRACES = 900
NUM_TEST_TRACES = 100
PREFIX_LENGTHS = [5, 10, 15]
HORIZON = 40
NUM_SAMPLES = 10  # per test prefix

MODELS = {
    "lstm": {"hidden_size": 100, "num_hidden_layers": 2, "dropout": 0.0},
    "gpt": {"resid_pdrop": 0.0},
}
EPOCHS = {"lstm": 30, "gpt": 10}  # by then, the EOS probabilities of a model without the loss have converged
OPTIMIZER_SETTINGS = {
    "learning_rate": 5e-4,
    "lr_scheduler_type": "constant",
    "warmup_steps": 0,
    "weight_decay": 0.0,
    "max_grad_norm": 0.0,
    "per_device_train_batch_size": 64,
}
PAPER_LOSS = {
    "logic_loss": "gumbel",
    "alpha": 0.6,
    "tau": 0.5,
    "straight_through": False,
    "logic_warmup_steps": 0,
    "horizon": HORIZON,
    "prefix_lengths": PREFIX_LENGTHS,
}
ARMS = {"none": "No logic loss", "paper": "The paper's loss", "default": "Default loss"}
COLOURS = {"none": "dimgrey", "paper": "tab:orange", "default": "tab:blue"}
DECODINGS = {"sample": "sampled", "greedy": "greedy"}
METRICS = {
    "next_activity_accuracy": "Next-activity accuracy",
    "compliance": "Satisfaction",
    "distance": "Damerau-Levenshtein distance",
}


class Run(NamedTuple):
    formula: int
    seed: int
    model: str
    arm: str
    epochs: int
    loss: dict[str, Any]  # all settings, so that a result from other settings never matches this run


def sample_formula(rng: random.Random) -> str:
    """Sample a disjunction of conjunctions of Declare constraints, each negated with probability 0.5."""

    def sample_literal() -> str:
        template = rng.choice(TEMPLATES)
        negation = rng.choice(["", "!"])
        activities = rng.sample(ACTIVITIES, 2 if template in BINARY_TEMPLATES else 1)
        return f"{negation}{template}[{', '.join(activities)}]"

    def sample_conjunction() -> str:
        return f"({' & '.join(sample_literal() for _ in range(rng.randint(1, MAX_TERMS)))})"

    return " | ".join(sample_conjunction() for _ in range(rng.randint(1, MAX_TERMS)))


@cache
def generate_problem(seed: int) -> tuple[Rules, list[Trace]]:
    """Return a formula that 10 to 90% of random traces satisfy, and uniform compliant traces by rejection sampling."""
    rng = random.Random(seed)

    def sample_compliant_traces(rules: Rules) -> list[Trace]:
        traces = [tuple(rng.choices(ACTIVITIES, k=TRACE_LENGTH)) for _ in range(1000)]
        return [trace for trace, holds in zip(traces, rules.holds(traces), strict=True) if holds]

    while True:
        rules = Rules(sample_formula(rng))
        if 100 <= len(sample_compliant_traces(rules)) <= 900:
            break
    traces: dict[Trace, None] = {}  # distinct, so that no test trace is a training trace
    while len(traces) < NUM_TRAIN_TRACES + NUM_TEST_TRACES:
        traces |= dict.fromkeys(sample_compliant_traces(rules))
    return rules, list(traces)[: NUM_TRAIN_TRACES + NUM_TEST_TRACES]


def iter_runs(options: argparse.Namespace) -> Iterator[Run]:
    inherited_names = {field.name for field in fields(TrainingArguments)}
    losses = {
        "none": {"logic_loss": "none"},
        "paper": PAPER_LOSS | {"num_rollouts": options.num_rollouts, "prefix_share": options.prefix_share},
        "default": {
            field.name: field.default for field in fields(LTLTrainingArguments) if field.name not in inherited_names
        },
    }
    formulas = range(options.first_formula, options.first_formula + options.formulas)
    for seed, formula, model, arm in product(range(options.seeds), formulas, options.models, options.arms):
        yield Run(formula, seed, model, arm, options.epochs or EPOCHS[model], losses[arm])


def execute_run(run: Run) -> dict[str, Any]:
    """Train and evaluate one model, and return its record for the results file."""
    torch.set_num_threads(1)
    start_time = time.process_time()
    rules, traces = generate_problem(run.formula)
    tokenizer = activity_tokenizer(ACTIVITIES)
    set_seed(run.seed)
    model = new_model(run.model, tokenizer, **MODELS[run.model])
    with tempfile.TemporaryDirectory() as output_directory:
        output_settings = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        args = LTLTrainingArguments(
            output_directory,
            num_train_epochs=run.epochs,
            seed=run.seed,
            **OPTIMIZER_SETTINGS,
            **run.loss,
            **output_settings,
        )
        trainer = LTLTrainer(
            model, args, train_dataset=traces[:NUM_TRAIN_TRACES], processing_class=tokenizer, rules=rules
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    decoder = Predictor(trainer.model, rules).decoder
    metrics = compute_metrics(decoder, traces[NUM_TRAIN_TRACES:], run.seed)
    cpu_seconds = round(time.process_time() - start_time, 1)
    return run._asdict() | {"text": next(iter(rules)), **metrics, "cpu_seconds": cpu_seconds}


def compute_metrics(decoder: Decoder, traces: list[Trace], seed: int) -> dict[str, Any]:
    """Return each decoding's metrics by prefix length, and the fraction of its traces that have `TRACE_LENGTH`."""
    protocol = Protocol("whole-trace", PREFIX_LENGTHS)  # for its unrestricted distance, to which a prefix adds nothing
    metrics: dict[str, Any] = {}
    for decoding in DECODINGS:
        options = DecodingOptions(decoding, enforce=False, max_events=HORIZON, seed=seed)
        scores = score_decoder(decoder, traces * (NUM_SAMPLES if decoding == "sample" else 1), protocol, options)
        metrics |= {f"{decoding}_{name}": list(scores.compute_mean_by_length(name).values()) for name in METRICS}
        metrics[f"{decoding}_right_length"] = np.mean([len(trace) == TRACE_LENGTH for trace in scores.predicted_traces])
    # Accuracy is near chance on these traces, so three prefixes of each are too few to see a change of one point.
    all_prefix_scores = score_decoder(
        decoder, traces, Protocol(), DecodingOptions("greedy", enforce=False, max_events=1)
    )
    return metrics | {"greedy_accuracy_everywhere": all_prefix_scores.mean("next_activity_accuracy")}


def format_table(results: pd.DataFrame) -> str:
    """Format the means as Markdown. Differences are paired by formula and seed, with a bootstrap over formulas."""
    groups = {
        key: runs.set_index(["formula", "seed"]).filter(regex="^(sample|greedy)_").map(np.mean)
        for key, runs in results.groupby(["model", "arm"], sort=False)
    }
    rows = []
    for (model, arm), runs in groups.items():
        baseline = None if arm == "none" else groups.get((model, "none"))
        mean = runs.mean()
        baseline_violation_rate = 0 if baseline is None else 1 - baseline.sample_compliance.mean()
        violation_rate = 1 - mean.sample_compliance
        ratio = f"{violation_rate / baseline_violation_rate:.2f}" if baseline_violation_rate else ""
        rows.append(
            {
                "Model": model.upper(),
                "Arm": ARMS[arm],
                "Runs": str(len(runs)),
                "Sampled violations": f"{violation_rate:.2%}",
                "Ratio to no loss": ratio,
                "Greedy violations": f"{1 - mean.greedy_compliance:.2%}",
                "Accuracy at 5, 10, 15": format_accuracy(runs, baseline, "greedy_next_activity_accuracy"),
                "Accuracy at every prefix": format_accuracy(runs, baseline, "greedy_accuracy_everywhere"),
                "Sampled distance": f"{mean.sample_distance:.2f}",
                "Greedy distance": f"{mean.greedy_distance:.2f}",
                "Samples of length 20": f"{mean.sample_right_length:.0%}",
            }
        )
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_accuracy(runs: pd.DataFrame, baseline: pd.DataFrame | None, column: str) -> str:
    if baseline is None:
        return f"{runs[column].mean():.1%}"
    differences = 100 * (runs[column] - baseline[column])
    low, high = compute_bootstrap_interval(
        differences.index.get_level_values("formula").to_numpy(), differences.to_numpy()
    )
    return f"{runs[column].mean():.1%}, {differences.mean():+.1f} points ({low:+.1f} to {high:+.1f})"


def plot_results(results: pd.DataFrame, file: Path) -> None:
    """Plot a row per model and a column per metric. A band is one standard error of the mean over formulas."""
    models = results.model.unique()
    figure = Figure(figsize=(11, 0.7 + 2.9 * len(models)), layout="constrained")
    for model, row in zip(models, figure.subplots(len(models), len(METRICS), squeeze=False), strict=True):
        for (name, title), axes in zip(METRICS.items(), row, strict=True):
            axes.set(title=f"{model.upper()}: {title}", xlabel="Prefix length", xticks=PREFIX_LENGTHS)
            axes.spines[["top", "right"]].set_visible(False)
            for (arm, runs), decoding in product(results[results.model == model].groupby("arm", sort=False), DECODINGS):
                if (name, decoding) == ("next_activity_accuracy", "sample"):
                    continue  # accuracy uses the argmax activity, so it does not depend on the decoding
                by_formula = pd.DataFrame(runs[f"{decoding}_{name}"].tolist(), runs.formula).groupby("formula")
                mean = by_formula.mean().mean()
                error = by_formula.mean().sem()
                style = "o-" if decoding == "sample" else "s--"
                label = f"{ARMS[arm]}, {DECODINGS[decoding]}"
                axes.plot(PREFIX_LENGTHS, mean, style, color=COLOURS[arm], markersize=4, label=label)
                axes.fill_between(PREFIX_LENGTHS, mean - error, mean + error, color=COLOURS[arm], alpha=0.1, lw=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=90)


def load_results(file: Path, runs: list[Run]) -> list[dict[str, Any] | None]:
    """Return the stored result of each run, or None if `file` has none."""
    results = [json.loads(line) for line in file.read_text("utf-8").splitlines()] if file.exists() else []
    by_run = {json.dumps([result[name] for name in Run._fields]): result for result in results}
    return [by_run.get(json.dumps(run)) for run in runs]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--formulas", type=int, default=25, help="the number of formulas")
    parser.add_argument(
        "--first-formula", type=int, default=0, help="the first formula's index, which is its random seed"
    )
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds per formula; the paper has 5")
    parser.add_argument("--epochs", type=int, help=f"default: {EPOCHS}")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--arms", nargs="+", choices=list(ARMS), default=list(ARMS))
    parser.add_argument("--num-rollouts", type=int, default=1, help="rollouts per prefix, in the paper's arm")
    parser.add_argument(
        "--prefix-share",
        type=float,
        default=0.25,
        help="the fraction of a batch's traces that are rolled out, in the paper's arm",
    )
    parser.add_argument("--workers", type=int, default=1, help="the number of single-threaded processes")
    parser.add_argument("--results", type=Path, default=Path("out/paper.jsonl"))
    parser.add_argument("--plot", type=Path, default=Path("docs/images/paper_experiment.png"))
    parser.add_argument("--no-training", action="store_true", help="only summarise the runs that --results has")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    runs = list(iter_runs(options))
    missing_runs = [
        run for run, result in zip(runs, load_results(options.results, runs), strict=True) if result is None
    ]
    if missing_runs and not options.no_training:
        options.results.parent.mkdir(parents=True, exist_ok=True)
        with multiprocessing.get_context("spawn").Pool(options.workers) as pool:
            for completed_count, result in enumerate(pool.imap_unordered(execute_run, missing_runs), 1):
                with options.results.open("a", encoding="utf-8") as file:
                    print(json.dumps(result), file=file)
                progress = "formula {formula}, seed {seed}, {model}, {arm}: {cpu_seconds} s".format(**result)
                print(f"{completed_count}/{len(missing_runs)}: {progress}", file=sys.stderr)
            pool.close()
            pool.join()

    results = pd.DataFrame(filter(None, load_results(options.results, runs)))
    if len(results):  # arms are compared only where all of them have run
        results = results[results.groupby(["formula", "seed", "model"]).arm.transform("size") == len(options.arms)]
    if not len(results):
        sys.exit(f"{options.results} has no formula with every arm run under these settings")
    print(format_table(results))
    print(f"\n{len(results)} of {len(runs)} runs; {results.cpu_seconds.sum() / 60:.1f} minutes of CPU time")
    plot_results(results, options.plot)


if __name__ == "__main__":
    main()
