"""Time training and prediction on each device, and with each CPU special case turned off.

Usage: benchmark_devices.py [--devices cpu cuda] [--cases 200] [--events 20]. It needs no data: the log is simulated.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from accelerate.state import AcceleratorState
from benchmarking import print_header, print_row, time_call
from transformers import PrinterCallback

from hf_ltl import LTLTrainer, LTLTrainingArguments, SuffixPipeline, activity_tokenizer, new_model
from hf_ltl.logs import EventLog
from hf_ltl.logs.local_time import SECOND
from hf_ltl.models import transformer_state
from hf_ltl.models.lstm_state import LSTMCpuDecodeState

ACTIVITIES = [f"Task {index}" for index in range(12)]
RULES = ["Response[Task 0, Task 1]", "Not Chain Succession[Task 2, Task 3]", "Response[Task 4, Task 5] within 2d"]
TRAINING_STEPS = 100


def simulate_random_walks(case_count: int, mean_length: int) -> EventLog:
    """Return timed cases from a sparse Markov chain, with Poisson lengths."""
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.full(len(ACTIVITIES), 0.3), len(ACTIVITIES))
    traces = []
    for length in 2 + rng.poisson(mean_length - 2, case_count):
        symbols = [0]
        while len(symbols) < length:
            symbols.append(rng.choice(len(ACTIVITIES), p=transitions[symbols[-1]]))
        traces.append([ACTIVITIES[symbol] for symbol in symbols])
    log = EventLog.from_traces([str(index) for index in range(case_count)], traces)
    return replace(log, times=rng.exponential(3600, log.lengths.sum()).cumsum().astype(np.int64) * SECOND)


def measure_seconds(function: Callable[[], Any]) -> float:
    """Return the shortest wall time of three calls."""
    return min(time_call(function)[1] for _ in range(3))


def train_model(kind: str, log: EventLog, device: str) -> tuple[Any, float]:
    """Return the trained model, and the seconds per step."""
    AcceleratorState._reset_state(reset_partial_state=True)
    torch.manual_seed(0)
    tokenizer = activity_tokenizer(log.traces)
    with tempfile.TemporaryDirectory() as directory:
        args = LTLTrainingArguments(
            directory,
            max_steps=TRAINING_STEPS,
            per_device_train_batch_size=max(1, min(64, 4096 // int(log.lengths.max()))),
            finished=True,
            use_cpu=device == "cpu",
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = LTLTrainer(
            new_model(kind, tokenizer), args, train_dataset=log, processing_class=tokenizer, rules=RULES
        )
        trainer.remove_callback(PrinterCallback)
        return trainer.model, trainer.train().metrics["train_runtime"] / TRAINING_STEPS


def iter_variants(kind: str, device: str) -> Iterator[tuple[str, AbstractContextManager]]:
    """Yield the default, and on the CPU a patch that turns each special case off."""
    yield "default", nullcontext()
    if device == "cpu" and kind == "lstm":
        yield "torch's cell", mock.patch.object(LSTMCpuDecodeState, "supports", lambda _: False)
    elif device == "cpu":
        yield "only the slot cache", mock.patch.object(transformer_state, "_SLOT_CACHE_MIN_LENGTH", 0)
        yield "only the tree cache", mock.patch.object(transformer_state, "_SLOT_CACHE_MIN_LENGTH", np.inf)
    if kind == "gpt":
        yield "the stock cache", mock.patch.object(transformer_state.Phi3DecodeState, "supports", lambda _: False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", default=["cpu"])
    parser.add_argument("--models", nargs="+", default=["lstm", "gpt"])
    parser.add_argument("--cases", type=int, default=200, help="prefixes to predict")
    parser.add_argument("--events", type=int, default=20, help="the mean length of a case")
    parser.add_argument("--num-samples", type=int, default=64)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    log = simulate_random_walks(max(arguments.cases, 100), arguments.events)
    case_indices = np.arange(arguments.cases)
    prefixes = log.select(case_indices, np.random.default_rng(0).integers(1, log.lengths[case_indices]))
    print_header("Model", "Device", "Variant", "Training step, ms", "One case, ms", f"{len(prefixes)} cases, s")
    for kind in arguments.models:
        for device in arguments.devices:
            model, step_seconds = train_model(kind, log, device)
            pipeline = SuffixPipeline(model, model.tokenizer, device=device, num_samples=arguments.num_samples)
            for variant, patch in iter_variants(kind, device):
                with patch:
                    one_case, all_cases = (
                        measure_seconds(partial(pipeline, inputs)) for inputs in (prefixes.select([0]), prefixes)
                    )
                step_time = f"{1000 * step_seconds:.0f}" if variant == "default" else ""
                print_row(kind, device, variant, step_time, f"{1000 * one_case:.0f}", f"{all_cases:.2f}")


if __name__ == "__main__":
    main()
