"""The forecast on simulated processes whose odds are known, with default settings. It needs no data.

    python scripts/benchmark_planted.py [risk] [intercase] [--seeds 5]

risk       the largest error of a risk, for dependences on attributes and on a case's own pace
intercase  the remaining time's error in a single-server queue with rushes, and under payment runs
"""

import argparse
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from benchmarking import create_parser, print_header, print_row, run_parts

from hf_ltl import Rules, SuffixPipeline
from hf_ltl.workflows.fit import fit_model
from hf_ltl.workflows.plan import Plan

sys.path.append(str(Path(__file__).parents[1]))
from tests.forecast import planted

TRAINING_DAYS = 260
CUTOFF_DAYS = np.arange(TRAINING_DAYS + 0.4, 340, 4.3)


def train_pipeline(events: Any, rules: list[str], model: str, **settings: Any) -> SuffixPipeline:
    """Train as `hf-ltl train` does, but skip its evaluation on the test split."""
    with tempfile.TemporaryDirectory() as output_directory:
        plan = Plan(events, Path(output_directory), Rules(rules), model, **settings)
        fit_model(plan, None, False)
        return SuffixPipeline(plan.model, plan.model.tokenizer)


def benchmark_risk(options: argparse.Namespace) -> None:
    print_header("Process", "Model", "Logic loss", "Largest error of a risk, by seed", "Mean error")
    for name, model, loss in product(options.scenarios, options.models, options.losses):
        errors = []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            scenario = planted.SCENARIOS[name](seed)
            pipeline = train_pipeline(scenario.events, scenario.rules, model, logic_loss=loss, seed=seed)
            errors.append(np.concatenate(list(planted.compute_risk_errors(pipeline, scenario).values())))
        print_row(
            name, model, loss, ", ".join(f"{error:.3f}" for error in np.max(errors, axis=1)), f"{np.mean(errors):.3f}"
        )


def benchmark_intercase(options: argparse.Namespace) -> None:
    print_header("Process", "Seed", "Error, days", "Best constant", "Ratio", "Error on open cases only")
    processes = {"queue": planted.simulate_queue, "payment runs": planted.simulate_payment_runs}
    for name, seed in product(processes, range(options.first_seed, options.first_seed + options.seeds)):
        events = processes[name](seed)
        pipeline = train_pipeline(planted.cut_at(events, TRAINING_DAYS), [], options.models[0], seed=seed)
        error, constant_error = planted.compute_remaining_time_errors(pipeline, events, CUTOFF_DAYS)
        open_error, _ = planted.compute_remaining_time_errors(pipeline, events, CUTOFF_DAYS, open_cases_only=True)
        print_row(
            name, seed, *(f"{value:.2f}" for value in (error, constant_error, error / constant_error, open_error))
        )


def main() -> None:
    parts = {"risk": benchmark_risk, "intercase": benchmark_intercase}
    parser = create_parser(__doc__, parts)
    parser.add_argument("--scenarios", nargs="+", choices=planted.SCENARIOS, default=list(planted.SCENARIOS))
    parser.add_argument("--models", nargs="+", default=["lstm", "gpt"])
    parser.add_argument("--losses", nargs="+", default=["gumbel", "none"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    run_parts(parts, parser.parse_args())


if __name__ == "__main__":
    main()
