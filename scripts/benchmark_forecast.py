"""Forecast quality on public logs, with default settings. The first 80% of the cases train, and the others are scored.

    HF_LTL_DATA=... python scripts/benchmark_forecast.py [times] [risk] [backtest] [suffix] [models] [surprise] [costs]

times     remaining time, against the no-model baseline and scikit-learn's boosted trees (if that is installed)
risk      Brier scores of five order rules and four deadlines, against the Kaplan-Meier table
backtest  four logs with one deadline each, as of the start of the case at each of --cutoffs, against that table
suffix    similarity, against --activities-only and the 5-gram
models    the GPT beside the LSTM: similarity, remaining time, the Brier score of three order rules, and wall time
surprise  detection of the Sepsis cases with a relabelled event, against the 5-gram
costs     latency of one case in a loaded pipeline, and twenty deadlines against twenty order rules
"""

import json
import logging
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pyarrow as pa
from benchmarking import create_parser, get_data_path, print_header, print_row, time_call

from hf_ltl import ForecasterConfig, Rules, SuffixPipeline
from hf_ltl.decoding.context import DecodeRequest
from hf_ltl.decoding.decoder import Decoder
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.decoding.risk import create_forecast_task
from hf_ltl.decoding.scoring import compute_surprisal
from hf_ltl.evaluation.backtest import run_backtest
from hf_ltl.evaluation.forecast_metrics import compute_auc
from hf_ltl.evaluation.forecasts import evaluate_forecast
from hf_ltl.evaluation.ngram import NGram
from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.evaluation.prefixes import compute_remaining_seconds, sample_prefixes
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import score_decoder
from hf_ltl.forecast.attribute_selection import select_attributes
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.logs import EventLog, LogOptions, read_log
from hf_ltl.logs.event_log import get_earliest_times
from hf_ltl.logs.local_time import SECOND, format_iso_time
from hf_ltl.workflows.fit import fit_model
from hf_ltl.workflows.plan import Plan

SECONDS_PER_DAY = 86_400
MAX_PREFIXES = 4000  # of any length; about three in four have a remaining time that is scored
PUBLISHED_ERROR_DAYS = {
    "helpdesk": 4.80,
    "sepsis": 15.71,
    "bpic2012": 5.49,
    "road_traffic_fines": 144.28,
    "bpic2015_1": 20.36,
}
BACKTEST_RULES = {
    "helpdesk": "Response[Assign seriousness, Resolve ticket] within 14d",
    "bpic2012": 'Response["A_SUBMITTED+COMPLETE", "A_APPROVED+COMPLETE"] within 21d',
    "bpic2020_permit_cleaned": "Response[Permit SUBMITTED by EMPLOYEE, Payment Handled] within 90d",
    "road_traffic_fines": "Response[Create Fine, Payment] within 180d",
}
RULES = {
    "order": [
        ("sepsis", "Absence[Return ER]"),
        ("sepsis", "Absence[Admission IC]"),
        ("sepsis", "Response[ER Sepsis Triage, IV Antibiotics]"),
        ("helpdesk", "Absence[Wait]"),
        ("road_traffic_fines", "Absence[Send for Credit Collection]"),
    ],
    "deadline": [
        ("sepsis", "Response[ER Sepsis Triage, IV Antibiotics] within 1h"),
        ("sepsis", "Response[ER Sepsis Triage, LacticAcid] within 3h"),
        ("helpdesk", "Response[Assign seriousness, Resolve ticket] within 7d"),
        ("road_traffic_fines", "Response[Create Fine, Send Fine] within 90d"),
    ],
}


@cache
def read_public_log(name: str) -> EventLog:
    """Read a log with every row as an event. BPIC 2012's activity names include their lifecycle transition."""
    activity = ["concept:name", "lifecycle:transition"] if name == "bpic2012" else None
    return read_log(get_data_path(f"logs/{name}.xes.gz"), LogOptions(activity=activity, lifecycle="all"))


def train_predictor(log: EventLog, rules: list[str], model: str, **settings: Any) -> tuple[Plan, Predictor]:
    """Train as `hf-ltl train` does, but skip its evaluation on the test split."""
    with tempfile.TemporaryDirectory() as output_directory:
        plan = Plan(log, Path(output_directory), Rules(rules), model, **settings)
        fit_model(plan, None, False)
        return plan, Predictor(plan.model, plan.rules)


@cache
def train_without_rules(name: str, **settings: Any) -> tuple[Plan, Predictor]:
    return train_predictor(read_public_log(name), [], **settings)


def evaluate_on_test_split(plan: Plan, predictor: Predictor) -> dict[str, Any]:
    """Score every test case, as if it had ended. The baseline censors the training cases, as the model does."""
    test_cases = ObservedCases.from_log(plan.log.select(plan.test))
    train_cases = ObservedCases.from_log(plan.train, plan.snapshot.cutoff_time)
    return evaluate_forecast(predictor, test_cases, train_cases, MAX_PREFIXES, predictor.default_options, False)


def sample_scored_prefixes(log: EventLog, max_prefixes: int = MAX_PREFIXES) -> tuple[EventLog, np.ndarray]:
    """Return the sampled prefixes whose remaining time is scored, and that time in seconds, [prefix]."""
    case_indices, lengths = sample_prefixes(log, max_prefixes)
    true_seconds = compute_remaining_seconds(log, case_indices, lengths)
    is_scored = np.isfinite(true_seconds)
    return log.select(case_indices[is_scored], lengths[is_scored]), true_seconds[is_scored]


def compute_boosted_trees_error(train: EventLog, test: EventLog) -> float:
    """Return the MAE in seconds of L1 gradient boosting on activity counts, times and the latest attribute values."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    inputs = EventFeatureExtractor.fit(
        train,
        sorted(set().union(*train.traces)),
        select_attributes(train, ForecasterConfig(), {}).encoders,
        ForecasterConfig(),
    )

    def build_features(prefixes: EventLog) -> np.ndarray:
        events = inputs.encode(prefixes)
        activity_counts = np.zeros((len(events), len(inputs.activities)))
        np.add.at(activity_counts, (events.cases, events.symbols), 1)
        latest_codes = np.zeros((len(events), len(inputs.attributes)))
        rows, columns = np.nonzero(events.codes)
        latest_codes[events.cases[rows], columns] = events.codes[rows, columns]
        last_symbols = events.symbols[events.case_offsets[1:] - 1]
        last_clocks = events.last_clocks
        return np.column_stack(
            [activity_counts, latest_codes, last_symbols, last_clocks, last_clocks[:, 2] % SECONDS_PER_DAY]
        )

    test_prefixes, test_seconds = sample_scored_prefixes(test)
    train_prefixes, train_seconds = sample_scored_prefixes(train, 60_000)
    regressor = HistGradientBoostingRegressor(loss="absolute_error", random_state=0)
    regressor.fit(build_features(train_prefixes), train_seconds)
    return float(np.abs(regressor.predict(build_features(test_prefixes)) - test_seconds).mean())


def compute_truncated_error(predictor: Predictor, test: EventLog, log_end_time: int) -> float:
    """Return the MAE in seconds of the median over only the samples that complete by `log_end_time`.

    The protocol assumes that every test case has completed by then. This is the column "In hindsight".
    """
    prefixes, true_seconds = sample_scored_prefixes(test)
    context = predictor.create_context(prefixes)
    decoder = predictor.decoder
    options = predictor.default_options
    medians = np.zeros(len(true_seconds))

    def sample_total_seconds(batch: tuple[DecodeRequest, ...]) -> np.ndarray:
        task = create_forecast_task(decoder, batch, options)
        decoder.generate_hypotheses([task])
        return task.feature_sampler.samples.compute_total_seconds().reshape(len(batch), -1)

    requests = decoder.create_requests(context, options)
    for batch, total_seconds in decoder.map_batches(sample_total_seconds, requests, [options]):
        for request, sampled_seconds in zip(batch, total_seconds, strict=True):
            max_seconds = (log_end_time - context.cutoff_times[request.case_index]) / SECOND
            if sampled_seconds.min() <= max_seconds:
                medians[request.case_index] = np.median(sampled_seconds[sampled_seconds <= max_seconds])
            else:
                medians[request.case_index] = max_seconds
    return float(np.abs(medians - true_seconds).mean())


def format_days(seconds: float) -> str:
    return f"{seconds / SECONDS_PER_DAY:.2f}"


def benchmark_remaining_time(log_names: list[str], **settings: Any) -> None:
    print_header(
        "Log", "Error, days", "80% interval covers", "No model", "Boosted trees", "Best published", "In hindsight"
    )
    for name in log_names:
        if name not in PUBLISHED_ERROR_DAYS:
            continue
        plan, predictor = train_without_rules(name, **settings)
        metrics = evaluate_on_test_split(plan, predictor)["remaining_time"]
        test = plan.log.select(plan.test)
        reference_errors = [
            metrics["baseline_error_seconds"],
            compute_boosted_trees_error(plan.train, test) if find_spec("sklearn") else np.nan,
            PUBLISHED_ERROR_DAYS[name] * SECONDS_PER_DAY,
            compute_truncated_error(predictor, test, plan.snapshot.cutoff_time),
        ]
        coverage = f"{metrics['coverage']:.0%}"
        print_row(name, format_days(metrics["error_seconds"]), coverage, *map(format_days, reference_errors))


def benchmark_risk(log_names: list[str], **settings: Any) -> None:
    """Train one model with the logic loss and one without, per log and rule type."""
    print_header("Log", "Rule", "Broken in training, test", "Table", "With the logic loss", "Without")
    for rule_type, log_rule_pairs in RULES.items():
        rules_by_log = defaultdict(list)
        for name, rule in log_rule_pairs:
            rules_by_log[name].append(rule)
        brier_sums = np.zeros(3)
        for name in log_names:
            if name not in rules_by_log:
                continue
            log = read_public_log(name)
            if name == "road_traffic_fines":  # The last quarter of its cases is right-censored.
                log = log.select(log.sort_by_start()[: 3 * len(log) // 4][-30_000:])
            runs = [
                train_predictor(log, rules_by_log[name], logic_loss=loss, **settings) for loss in ("gumbel", "none")
            ]
            plan = runs[0][0]
            train_rates = 1 - plan.rules.verdicts(plan.train).mean(axis=0)
            test_rates = 1 - plan.rules.verdicts(plan.log.select(plan.test)).mean(axis=0)
            rule_metrics = [evaluate_on_test_split(*run)["risk"]["by_rule"] for run in runs]
            for train_rate, test_rate, with_loss, without_loss in zip(
                train_rates, test_rates, *rule_metrics, strict=True
            ):
                if not with_loss["count"]:
                    continue
                brier_scores = np.array([with_loss["table_brier"], with_loss["brier"], without_loss["brier"]])
                brier_sums += brier_scores
                cells = [f"{brier_score:.3f}" for brier_score in brier_scores]
                print_row(name, f"`{with_loss['rule']}`", f"{train_rate:.0%}, {test_rate:.0%}", *cells)
        ratios = brier_sums / max(brier_sums[0], 1e-9)
        print_row("", f"Sum over the {rule_type} rules, to the table's", "", *(f"{ratio:.2f}" for ratio in ratios))


def benchmark_backtest(log_names: list[str], cutoff_percentages: list[int], **settings: Any) -> None:
    """Train on the events up to each cutoff, and score every case that had started. Each is taken to end in the log."""
    print_header(
        "Log, cutoff",
        "MAE, days: table",
        "Model",
        "Ratio",
        "Brier: table",
        "Model",
        "Ratio",
        "80% interval covers",
        "F1",
    )
    error_ratios = []
    brier_ratios = []
    for name, rule in BACKTEST_RULES.items():
        if name not in log_names:
            continue
        log = read_public_log(name)
        if name == "road_traffic_fines":
            log = log.select(log.sort_by_start()[::8])
        start_times = np.sort(get_earliest_times(log.times, log.case_offsets))
        for percentage in cutoff_percentages:
            as_of = format_iso_time(start_times[len(log) * percentage // 100])
            plan, predictor = train_predictor(log, [rule], as_of=as_of, **settings)
            metrics = run_backtest(predictor, log, plan.snapshot, True, predictor.default_options)
            time_metrics = metrics["remaining_time"]
            table_brier, brier = (metrics["risk"].get(key, np.nan) for key in ("table_brier", "brier"))
            error_ratios.append(time_metrics["error_seconds"] / time_metrics["baseline_error_seconds"])
            brier_ratios.append(brier / table_brier)
            print_row(
                f"{name}, {percentage}%",
                *(format_days(time_metrics[key]) for key in ("baseline_error_seconds", "error_seconds")),
                f"{error_ratios[-1]:.3f}",
                f"{table_brier:.4f}",
                f"{brier:.4f}",
                f"{brier_ratios[-1]:.3f}",
                f"{time_metrics['coverage']:.0%}",
                f"{metrics['f1']:.3f}",
            )
    if error_ratios:
        error_mean, brier_mean = (f"{geometric_mean(ratios):.3f}" for ratios in (error_ratios, brier_ratios))
        print_row("Geometric mean", "", "", error_mean, "", "", brier_mean, "", "")


def benchmark_suffix(log_names: list[str], **settings: Any) -> None:
    print_header("Log", "Similarity", "With --activities-only", "5-gram")
    for name in log_names:
        _, default_predictor = train_without_rules(name, **settings)
        plan, predictor = train_without_rules(name, activities_only=True, **settings)
        ngram = NGram(plan.weighted_traces, predictor.vocabulary.activities)
        ngram_decoder = Decoder(ngram, plan.rules, predictor.decoder.longest_trace)
        test = plan.log.select(plan.test)
        protocol = Protocol(max_prefixes=MAX_PREFIXES)
        similarities = [
            score_decoder(decoder, test, protocol, predictor.default_options).mean("similarity")
            for decoder in (default_predictor.decoder, predictor.decoder, ngram_decoder)
        ]
        print_row(name, *(f"{similarity:.3f}" for similarity in similarities))


def select_absence_rules(log: EventLog, rule_count: int = 3) -> Rules:
    """Return rules that forbid the activities whose frequency among the cases is nearest to a half."""
    case_counts = Counter(activity for trace in log.traces for activity in set(trace))
    activities = sorted(case_counts, key=lambda activity: (abs(case_counts[activity] - len(log) / 2), activity))
    return Rules([f"Absence[{json.dumps(activity)}]" for activity in activities[:rule_count]])


def benchmark_models(log_names: list[str], **settings: Any) -> None:
    """Run this part first, because a model that another part has cached takes no time to train."""
    columns = ["Similarity", "Error, days", "Brier score", "Training, s", "Scoring, s"]
    print_header("Log", *(f"{column}: LSTM, GPT" for column in columns))
    ratios = []
    for name in log_names:
        figures = []
        for model in ("lstm", "gpt"):
            (plan, predictor), training_seconds = time_call(
                partial(train_without_rules, name, **settings | {"model": model})
            )
            test = plan.log.select(plan.test)
            protocol = Protocol(max_prefixes=MAX_PREFIXES // 2)
            scores, scoring_seconds = time_call(
                score_decoder, predictor.decoder, test, protocol, predictor.default_options
            )
            risk_predictor = Predictor(plan.model, select_absence_rules(plan.train))
            metrics = evaluate_forecast(
                risk_predictor, ObservedCases.from_log(test), None, MAX_PREFIXES // 2, predictor.default_options, False
            )
            error_days = metrics["remaining_time"]["error_seconds"] / SECONDS_PER_DAY
            figures.append(
                [scores.mean("similarity"), error_days, metrics["risk"]["brier"], training_seconds, scoring_seconds]
            )
        print_row(name, *(f"{lstm:.3g}, {gpt:.3g}" for lstm, gpt in zip(*figures, strict=True)))
        ratios.append(np.divide(figures[1], figures[0]))
    print_row("GPT / LSTM, geometric mean", *(f"{geometric_mean(column):.3f}" for column in np.transpose(ratios)))


def benchmark_surprisal(_log_names: list[str], **settings: Any) -> None:
    """Relabel one event in a tenth of the test cases, and detect those cases. The AUC is a mean over 20 trials."""
    plan, predictor = train_without_rules("sepsis", **settings)
    test = plan.log.select(plan.test)
    activities = predictor.vocabulary.activities
    rng = np.random.default_rng(0)
    ngram = NGram(plan.train.traces, activities)
    aucs = []
    for _ in range(20):
        is_anomalous = rng.permutation(len(test)) < len(test) // 10
        symbols = np.array([activities.index(activity) for trace in test.traces for activity in trace])
        event_indices = test.case_offsets[:-1][is_anomalous] + rng.integers(test.lengths[is_anomalous])
        symbol_offsets = rng.integers(1, len(activities), len(event_indices))
        symbols[event_indices] = (symbols[event_indices] + symbol_offsets) % len(activities)
        log = replace(test, activities=pa.DictionaryArray.from_arrays(symbols, activities))
        requests = [DecodeRequest(tuple(trace[:length])) for trace in log.traces for length in range(len(trace))]
        rows = ngram.prefill(requests)
        ngram_scores = np.maximum.reduceat(
            -rows.get_log_probs().numpy()[np.arange(len(symbols)), symbols], log.case_offsets[:-1]
        )
        model_scores = np.array([max(case["surprise"]) for case in compute_surprisal(predictor, log)])
        aucs.append([compute_auc(model_scores, is_anomalous), compute_auc(ngram_scores, is_anomalous)])
    print_header("AUC of the largest surprise", "5-gram")
    print_row(*(f"{mean_auc:.3f}" for mean_auc in np.mean(aucs, axis=0)))


def select_response_rules(log: EventLog, activities: Sequence[str], max_rules: int) -> list[str]:
    """Greedily select consistent Response rules. Those activated in over 30% of `log` come first, by satisfaction."""
    candidates = Rules(f"Response[{first}, {second}]" for first, second in permutations(activities, 2))
    is_frequent = [rule.activated > 0.3 * len(log) for rule in candidates.audit(log).rules]
    selected_rules: list[str] = []
    for rule_index in np.argsort(-candidates.verdicts(log).mean(axis=0) * is_frequent):
        if len(selected_rules) == max_rules:
            break
        rule = candidates.names[rule_index]
        if not Rules([*selected_rules, rule, "F CRP", 'F "ER Registration"']).conflict():
            selected_rules.append(rule)
    return selected_rules


def benchmark_latency(_log_names: list[str], **settings: Any) -> None:
    plan, predictor = train_without_rules("sepsis", **settings)
    test = plan.log.select(plan.test)
    running = test.select(np.arange(len(test)), np.maximum(test.lengths // 2, 1))
    pipeline = SuffixPipeline(plan.model, plan.model.tokenizer, device="cpu")
    print_header("One case", "Median")
    single_case_logs = [running.select([case_index]) for case_index in range(len(test))]
    for title, cases in (("Names", running.traces), ("With times", single_case_logs)):
        median_seconds = np.median([time_call(pipeline, case)[1] for case in cases])
        print_row(title, f"{1000 * median_seconds:.1f} ms")

    response_rules = select_response_rules(plan.train, predictor.vocabulary.activities, max_rules=20)
    durations = []
    for window in ("", " within 3d"):
        pipeline.rules = [rule + window for rule in response_rules]
        durations.append(min(time_call(pipeline, running)[1] for _ in range(2)))
    print_header(f"{len(running)} cases under {len(response_rules)} Response rules", "With deadlines", "Ratio")
    print_row(*(f"{seconds:.2f} s" for seconds in durations), f"{durations[1] / durations[0]:.2f}×")


def main() -> None:
    parts = {
        "times": benchmark_remaining_time,
        "risk": benchmark_risk,
        "backtest": benchmark_backtest,
        "suffix": benchmark_suffix,
        "models": benchmark_models,
        "surprise": benchmark_surprisal,
        "costs": benchmark_latency,
    }
    parser = create_parser(__doc__, parts)
    parser.add_argument("--logs", nargs="+", default=[*PUBLISHED_ERROR_DAYS, "receipt", "bpic2020_permit_cleaned"])
    parser.add_argument("--cutoffs", nargs="+", type=int, default=[50, 70], help="percentages, for backtest")
    parser.add_argument("--model", default="lstm")
    parser.add_argument("--seed", type=int, default=42)
    options = parser.parse_args()
    parts["backtest"] = partial(benchmark_backtest, cutoff_percentages=options.cutoffs)
    logging.getLogger("hf_ltl").setLevel(logging.ERROR)
    for name in options.parts or parts:
        parts[name](options.logs, model=options.model, seed=options.seed)


if __name__ == "__main__":
    main()
