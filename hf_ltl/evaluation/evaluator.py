"""Evaluation of one model on held-out cases: suffix metrics, baselines and forecast metrics."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any

from hf_ltl.decoding.decoder import Decoder
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.evaluation.budget import ANALYSIS_BUDGET
from hf_ltl.evaluation.enforcement import measure_enforcement_effect
from hf_ltl.evaluation.forecasts import evaluate_forecast
from hf_ltl.evaluation.ngram import NGram
from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.evaluation.protocols import Protocol, Traces
from hf_ltl.evaluation.scores import Scores, compare_with_baseline, score_decoder
from hf_ltl.logs import EventLog

logger = logging.getLogger(__name__)


@dataclass
class EvaluationResult:
    """The result of evaluating a model.

    Attributes:
        metrics: The aggregate metrics. They are JSON-serializable and contain no case data.
        log: The complete cases.
        scores: The model's per-prefix scores.
        baseline_scores: The n-gram baseline's scores on the same prefixes, or None without training cases.
    """

    metrics: dict[str, Any]
    log: EventLog
    scores: Scores
    baseline_scores: Scores | None


def evaluate_predictor(
    predictor: Predictor,
    cases: ObservedCases,
    train_cases: ObservedCases | None,
    protocol: Protocol,
    options: DecodingOptions,
    progress: bool = False,
    weighted_traces: Traces | None = None,
) -> EvaluationResult:
    """Evaluate a model and its baselines.

    The suffix baseline is an n-gram model, decoded with the same rules and options.

    Args:
        predictor: The model and its rules.
        cases: The cases to evaluate on. Suffixes are scored on the complete ones, of which there must be one.
        train_cases: The cases to fit the baselines on. If it is None or empty, there are no baselines.
        protocol: Selects the prefixes and the edit distance.
        options: The decoding options.
        progress: Whether to show progress bars.
        weighted_traces: The training traces, repeated by the model's case weights. The n-gram model uses them instead
            of `train_cases`.

    Returns:
        The aggregate metrics and the per-prefix scores.
    """
    decoder = predictor.decoder
    rules = predictor.rules
    log = cases.complete_log
    traces = log.traces
    _warn_about_unknown_activities(predictor, traces)
    if protocol.name == "whole-trace":  # Its default prefix lengths depend on the traces, so resolve and report them.
        protocol = replace(protocol, prefix_lengths=sorted({length for _, length in protocol.select_prefixes(traces)}))
    scores = score_decoder(decoder, log, protocol, options, progress)
    metrics = {
        "cases": len(traces),
        **scores.summarize(),
        "protocol": protocol.name,
        "prefix_lengths": protocol.prefix_lengths,
        "options": asdict(options),
    }
    if len(scores.case_indices) == protocol.max_prefixes:
        metrics["sampled_prefixes"] = True

    baseline_scores = None
    if train_cases and len(train_cases.log):
        ngram = NGram(weighted_traces or train_cases.log.traces, decoder.step_model.activities)
        baseline_decoder = Decoder(ngram, rules.implied, decoder.longest_trace)
        baseline_scores = score_decoder(baseline_decoder, log, protocol, options, progress)
        metrics |= compare_with_baseline(scores, baseline_scores)
        if not rules.is_control_flow:  # The n-gram model samples no times or attributes to check these rules on.
            metrics["baseline_compliance"] = None
            metrics["baseline_compliance_interval"] = None
    if len(rules):
        metrics["compliant_cases"] = sum(rules.holds(log))
        metrics["enforcement"] = measure_enforcement_effect(predictor, log, protocol, options, scores)
    forecast_protocol = ANALYSIS_BUDGET.limit_prefixes(
        Protocol(max_prefixes=protocol.max_prefixes), cases.log.traces, predictor.model
    )
    max_prefixes = forecast_protocol.max_prefixes or len(cases.log.activities)
    metrics |= evaluate_forecast(predictor, cases, train_cases, max_prefixes, options, progress)
    return EvaluationResult(metrics, log, scores, baseline_scores)


def _warn_about_unknown_activities(predictor: Predictor, traces: Traces) -> None:
    unknown_activities = set(predictor.vocabulary.find_unknown_activities(set().union(*traces)))
    affected_count = sum(not unknown_activities.isdisjoint(trace) for trace in traces)
    if affected_count:
        names = ", ".join(map(repr, sorted(unknown_activities)[:5]))
        logger.warning(
            f"{affected_count:,} of {len(traces):,} scored cases have an activity new to the model, as {names}"
        )
