"""The effect of rule enforcement on the predictions."""

from dataclasses import replace
from typing import Any

import numpy as np

from hf_ltl.decoding.context import DecodeRequest
from hf_ltl.decoding.decoder import DecodeResult, DecodeTask, RequestBatch
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.evaluation.budget import ANALYSIS_BUDGET
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import (
    Scores,
    compute_bootstrap_interval,
    create_prefix_requests,
    score_decoder,
    score_results,
)
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog

_MAX_LISTED_RULES = 5
_MIN_LISTED_COST = 5e-4


def measure_enforcement_effect(
    predictor: Predictor,
    log: EventLog,
    protocol: Protocol,
    options: DecodingOptions,
    cached_scores: Scores | None = None,
) -> dict[str, Any]:
    """Compare decoding with and without enforcement, on the same prefixes and with common random numbers.

    Args:
        predictor: The model and its rules.
        log: The completed cases.
        protocol: Selects the prefixes, of which `ANALYSIS_BUDGET` may keep a sample.
        options: The decoding options.
        cached_scores: The scores for `log`, `protocol` and `options`, if the caller has computed them.

    Returns:
        The metrics of the enforced predictions, the unenforced predictions and one unenforced sample; the confidence
        interval of the gain in similarity; and the rules that cost the most similarity.
    """
    decoder = predictor.decoder
    rules = predictor.rules
    limited_protocol = ANALYSIS_BUDGET.limit_prefixes(protocol, log.traces, predictor.model)
    scores_by_enforce = {}
    if cached_scores and limited_protocol == protocol:
        scores_by_enforce[options.enforce] = cached_scores
    configs = [replace(options, enforce=enforce) for enforce in (True, False) if enforce not in scores_by_enforce]
    requests = create_prefix_requests(decoder, log, limited_protocol, options)
    results_by_config: dict[DecodingOptions, dict[DecodeRequest, DecodeResult]] = {config: {} for config in configs}

    def decode_batch(batch: RequestBatch) -> list[list[DecodeResult]]:
        hypotheses_by_task = decoder.generate_hypotheses([DecodeTask(batch, config) for config in configs])
        return [
            list(decoder.select_results(batch, hypotheses, config).values())
            for config, hypotheses in zip(configs, hypotheses_by_task, strict=True)
        ]

    for batch, results_by_task in decoder.map_batches(decode_batch, list(requests.values()), configs):
        for config, batch_results in zip(configs, results_by_task, strict=True):
            results_by_config[config].update(zip(batch, batch_results, strict=True))
    for config, results in results_by_config.items():
        results_by_prefix = {key: results[request] for key, request in requests.items()}
        scores_by_enforce[config.enforce] = score_results(results_by_prefix, log, limited_protocol, rules)

    enforced_scores = scores_by_enforce[True]
    unenforced_scores = scores_by_enforce[False]
    sample_scores = score_decoder(decoder, log, limited_protocol, replace(options, enforce=False, decoding="sample"))
    return {
        "enforced": enforced_scores.summarize(),
        "unenforced": unenforced_scores.summarize(),
        "unenforced_sample": sample_scores.summarize(),
        "gain_interval": compute_bootstrap_interval(
            enforced_scores.case_indices, enforced_scores.similarity - unenforced_scores.similarity
        ),
        "costliest_rules": _find_costliest_rules(rules, log, enforced_scores, unenforced_scores),
    }


def _find_costliest_rules(
    rules: Rules, log: EventLog, enforced_scores: Scores, unenforced_scores: Scores
) -> dict[str, float]:
    """Return the rules whose enforcement causes the largest mean loss of similarity."""
    # A prefix's loss is split equally among the enforced rules that its case or its unenforced prediction violates.
    is_satisfied_unenforced = unenforced_scores.get_verdicts(rules) & rules.verdicts(log)[enforced_scores.case_indices]
    is_attributed = enforced_scores.get_verdicts(rules) & ~is_satisfied_unenforced
    losses = unenforced_scores.similarity - enforced_scores.similarity
    losses_per_rule = losses / np.maximum(is_attributed.sum(axis=1), 1)
    costs = losses_per_rule @ is_attributed / max(len(losses_per_rule), 1)
    names = rules.names
    top_indices = np.argsort(-costs, kind="stable")[:_MAX_LISTED_RULES]
    return {names[index]: float(costs[index]) for index in top_indices if costs[index] >= _MIN_LISTED_COST}
