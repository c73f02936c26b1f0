"""The quality of predictions on public logs, with default settings, as a mean over seeds.

    HF_LTL_DATA=... python scripts/benchmark_prediction.py [rules] [strict] [noise] [few]

rules   `train --rules discover`: the effect of enforcement on similarity
strict  against the 5-gram, under rules that few cases satisfy: BPIC 2015's, on cases drawn from its 4-grams
noise   each model and loss on Sepsis with 40% noise, by the protocol of Mezini et al. (2026)
few     the same with few training cases, clean or noisy: where the loss improves the prediction itself
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from benchmark_commands import resample_traces
from benchmark_forecast import train_predictor
from benchmarking import get_data_path, load_public_log, print_header, print_row

from hf_ltl import Rules, SuffixPipeline, discover_rules, load_log
from hf_ltl.decoding.decoder import Decoder
from hf_ltl.evaluation.ngram import NGram
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import Scores, compute_bootstrap_interval, score_decoder
from hf_ltl.logs import EventLog, get_traces, read_log
from hf_ltl.workflows.train import train

DEFAULT_LOG_NAMES = ["sepsis", "helpdesk", "receipt"]
LOSS_SETTINGS = {
    "None": {"logic_loss": "none"},
    "Violations left out, alone": {"logic_loss": "local", "alpha": 1 - 1e-9},
    "Local": {"logic_loss": "local"},
    "Gumbel": {},
    "Gumbel, soft": {"straight_through": False},
    "Gumbel, with times and attributes": {"activities_only": False},
}


def train_pipeline(log: Any, seed: int, **settings: Any) -> tuple[dict[str, Any], SuffixPipeline]:
    """Run the whole training workflow, and return its test metrics and the reloaded pipeline."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_directory = Path(temporary_directory, "model")
        result = train(log, model_directory, seed=seed, **settings)
        return result["test"], SuffixPipeline.from_pretrained(model_directory)


def score_pipeline(pipeline: SuffixPipeline, traces: Any, protocol: Protocol, **options: Any) -> Scores:
    return score_decoder(
        pipeline.predictor.decoder, traces, protocol, replace(pipeline.predictor.default_options, **options)
    )


def format_mean_and_range(values: Iterable[float], format_spec: str = ".3f") -> str:
    values = list(values)
    return f"{fmean(values):{format_spec}} ({min(values):{format_spec}} to {max(values):{format_spec}})"


def format_similarities(test_metrics: list[dict[str, Any]]) -> list[str]:
    """Return the mean enforced, unenforced and baseline similarity.

    Unenforced decoding runs on a subset of the prefixes, so its value is the enforced one minus the difference there.
    """
    enforced = fmean(metrics["similarity"] for metrics in test_metrics)
    baseline = fmean(metrics["baseline_similarity"] for metrics in test_metrics)
    gain = fmean(
        metrics["enforcement"]["enforced"]["similarity"] - metrics["enforcement"]["unenforced"]["similarity"]
        for metrics in test_metrics
    )
    return [f"{similarity:.3f}" for similarity in (enforced, enforced - gain, baseline)]


def benchmark_enforcement(log_names: list[str], seeds: range, models: list[str]) -> None:
    print_header("Model", "Log", "Enforced", "Unenforced", "5-gram, enforced")
    for model, name in product(models, log_names):
        test_metrics = [
            train_pipeline(load_public_log(name), seed, model=model, rules="discover", finished=True)[0]
            for seed in seeds
        ]
        print_row(model.upper(), name, *format_similarities(test_metrics))


def benchmark_strict_rules(_log_names: list[str], seeds: range, models: list[str]) -> None:
    original_traces = get_traces(load_public_log("bpic2015_1"))
    rules = discover_rules(original_traces)
    traces = resample_traces(original_traces, len(original_traces))
    log = EventLog.from_traces(list(map(str, range(len(traces)))), traces)
    print_header("Model", "Cases that obey", "Enforced", "5-gram, enforced", "95% interval of the difference")
    for model, seed in product(models, seeds):
        plan, predictor = train_predictor(log, list(rules), model, seed=seed, allow_unseen_activities=True)
        ngram = NGram(plan.weighted_traces, predictor.vocabulary.activities)
        ngram_decoder = Decoder(ngram, rules, predictor.decoder.longest_trace)
        test = plan.log.select(plan.test)
        protocol = Protocol(max_prefixes=1000)
        model_scores = score_decoder(predictor.decoder, test, protocol, predictor.default_options)
        ngram_scores = score_decoder(ngram_decoder, test, protocol, predictor.default_options)
        lower, upper = compute_bootstrap_interval(
            model_scores.case_indices, model_scores.similarity - ngram_scores.similarity
        )
        print_row(
            model.upper(),
            f"{fmean(rules.holds(traces)):.0%}",
            *(f"{scores.mean('similarity'):.3f}" for scores in (model_scores, ngram_scores)),
            f"{lower:+.3f} to {upper:+.3f}",
        )


def benchmark_noisy_training(_log_names: list[str], seeds: range, models: list[str]) -> None:
    print_header("Model", "Loss", "Default: similarity", "Compliance", "Free sample: similarity", "Compliance")
    train_log = load_log(get_data_path("noisy/sepsis_train_noise40.xes.gz"))
    test_log = load_log(get_data_path("noisy/sepsis_test.xes.gz"))
    repeated_test_log = EventLog.from_traces(list(map(str, range(10 * len(test_log)))), get_traces(test_log) * 10)
    protocol = Protocol("whole-trace", [6, 7, 8])
    base_settings = {
        "rules": get_data_path("rules/sepsis.decl"),
        "allow_unseen_activities": True,
        "test_size": 0,
        "activities_only": True,
    }
    for model, loss in product(models, LOSS_SETTINGS):
        settings = base_settings | LOSS_SETTINGS[loss]
        pipelines = [train_pipeline(train_log, seed, model=model, **settings)[1] for seed in seeds]
        default_scores = [score_pipeline(pipeline, test_log, protocol) for pipeline in pipelines]
        unconstrained_scores = [
            score_pipeline(pipeline, repeated_test_log, protocol, decoding="sample", enforce=False)
            for pipeline in pipelines
        ]
        print_row(
            model.upper(),
            loss,
            format_mean_and_range(scores.similarity.mean() for scores in default_scores),
            f"{fmean(scores.compliance.mean() for scores in default_scores):.1%}",
            f"{fmean(scores.similarity.mean() for scores in unconstrained_scores):.3f}",
            format_mean_and_range((scores.compliance.mean() for scores in unconstrained_scores), ".1%"),
        )


def benchmark_few_cases(_log_names: list[str], seeds: range, models: list[str]) -> None:
    """Train on small samples of Sepsis. Each seed draws a different sample."""
    losses = ["None", "Violations left out, alone", "Gumbel"]
    print_header("Model", "Cases", "Noise", *(f"{loss}: unenforced, enforced" for loss in losses))
    test = read_log(get_data_path("noisy/sepsis_test.xes.gz"))
    protocol = Protocol("whole-trace", [6, 7, 8])
    rules = Rules.load(get_data_path("rules/sepsis.decl")).members
    base_settings = {"allow_unseen_activities": True, "test_size": 0, "activities_only": True}
    for model, num_cases, noise_percent in product(models, (20, 100), (0, 40)):
        log = read_log(get_data_path(f"noisy/sepsis_train_noise{noise_percent:02}.xes.gz"))
        similarities = defaultdict(list)  # by loss: [seed, (unenforced, enforced)]
        for loss, seed in product(losses, seeds):
            train_log = log.select(np.random.default_rng(seed).choice(len(log), num_cases, replace=False))
            _, predictor = train_predictor(train_log, rules, model, seed=seed, **(base_settings | LOSS_SETTINGS[loss]))
            decoding_options = [replace(predictor.default_options, enforce=enforce) for enforce in (False, True)]
            similarities[loss].append(
                [
                    score_decoder(predictor.decoder, test, protocol, options).mean("similarity")
                    for options in decoding_options
                ]
            )
        cells = ["{:.3f}, {:.3f}".format(*np.mean(similarities[loss], axis=0)) for loss in losses]
        print_row(model.upper(), num_cases, f"{noise_percent}%", *cells)


def main() -> None:
    parts = {
        "rules": benchmark_enforcement,
        "strict": benchmark_strict_rules,
        "noise": benchmark_noisy_training,
        "few": benchmark_few_cases,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=[[], *parts], help="default: all")
    parser.add_argument("--logs", nargs="+", default=DEFAULT_LOG_NAMES)
    parser.add_argument("--models", nargs="+", default=["lstm", "gpt"])
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds")
    options = parser.parse_args()
    logging.getLogger("hf_ltl").setLevel(logging.ERROR)
    for name in options.parts or parts:
        parts[name](options.logs, range(options.seeds), options.models)


if __name__ == "__main__":
    main()
