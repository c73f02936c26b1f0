"""What each correction stage of decoding contributes: the test metrics with that one stage turned off.

    HF_LTL_DATA=... python scripts/benchmark_stages.py [order] [timed]

order  the stages for activities, under rules that are discovered in the training cases
timed  the stages for windows and conditions, on Sepsis
"""

import argparse
import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import numpy as np
from benchmark_forecast import read_public_log, train_predictor
from benchmarking import print_header, print_row, time_call

from hf_ltl import Rules, discover_rules
from hf_ltl.decoding import mbr, timed, tree
from hf_ltl.decoding.decoder import Decoder
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import compute_bootstrap_interval, score_decoder
from hf_ltl.generation.constraints import DEAD_END_BIAS
from hf_ltl.generation.selection import select_systematic
from hf_ltl.logs import EventLog

TIMED_RULES = [
    "Response[ER Sepsis Triage, IV Antibiotics] within 1h",
    "Response[Admission NC, CRP] within 1d..3d",
    "Not Response[Admission NC, Admission NC] where same org:group",
]


def select_without_weights(*arguments: Any) -> Any:
    children = select_systematic(*arguments)
    children[2] *= children[2] < DEAD_END_BIAS / 2
    return children


def check_without_scheduling(context: Any, samples: Any) -> tuple[Any, np.ndarray]:
    return samples, ~context.rules.verdicts(context.append_suffixes(samples))


ORDER_STAGES = {
    "Importance weights": mock.patch.object(tree, "select_systematic", select_without_weights),
    "Retry with the exact mask": mock.patch.object(Decoder, "_retry_with_exact_mask", lambda *_: None),
    "Crossover": mock.patch.object(mbr, "_MAX_ROUNDS", 0),
    "Co-occurrence filter": mock.patch.object(mbr, "_build_cooccurrence_filter", lambda *_: lambda _: True),
}
TIMED_STAGES = {
    "Scheduling": mock.patch.object(timed, "schedule_samples", check_without_scheduling),
    "Rejection sampling": mock.patch.object(timed.TimedDecoder, "_run_rejection_sampling", lambda *_: {}),
}


def ablate_stages(
    name: str,
    log: EventLog,
    rules: list[str],
    stages: dict[str, AbstractContextManager],
    prefix_count: int,
    **settings: Any,
) -> None:
    """Train on `log`, and print a row for the default and for each stage turned off."""
    plan, predictor = train_predictor(log, rules, "lstm", **settings)
    test_log = plan.log.select(plan.test)
    # The model is told none of these, so they show whether a suffix is a plausible ending.
    habits = Rules([rule for rule in discover_rules(plan.train.traces, max_rules=200) if rule not in rules])
    protocol = Protocol(max_prefixes=prefix_count)
    default_scores = None
    for stage, patch in ({"None": nullcontext()} | stages).items():
        with patch:
            scores, seconds = time_call(score_decoder, predictor.decoder, test_log, protocol, predictor.default_options)
        default_scores = default_scores or scores
        differences = scores.similarity - default_scores.similarity
        low, high = compute_bootstrap_interval(scores.case_indices, differences)
        change = f"{differences.mean():+.4f} ({low:+.4f} to {high:+.4f})"
        rates = (scores.mean("compliance"), np.mean(habits.holds(scores.predicted_traces)))
        print_row(name, stage, change, *(f"{rate:.1%}" for rate in rates), f"{seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=["order", "timed"])
    parser.add_argument("--logs", nargs="+", default=["sepsis", "helpdesk", "bpic2020_permit_cleaned", "bpic2015_1"])
    parser.add_argument("--prefixes", type=int, default=1000)
    options = parser.parse_args()
    logging.getLogger("hf_ltl").setLevel(logging.ERROR)
    print_header("Log", "Stage turned off", "Change in similarity", "Compliance", "Obey other rules", "Seconds")
    if "order" in (options.parts or ["order"]):
        for name in options.logs:
            log = read_public_log(name)
            rules = list(discover_rules(log.select(log.split(0.2)[0]).traces))
            ablate_stages(name, log, rules, ORDER_STAGES, options.prefixes, activities_only=True, logic_loss="none")
    if "timed" in (options.parts or ["timed"]):
        ablate_stages("sepsis", read_public_log("sepsis"), TIMED_RULES, TIMED_STAGES, options.prefixes)


if __name__ == "__main__":
    main()
