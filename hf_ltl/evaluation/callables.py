"""Evaluation of any function that predicts a suffix, under the protocols that score this package's models."""

from collections.abc import Callable, Mapping
from typing import Any

from hf_ltl.decoding.decoder import Decoder, DecodeResult
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.errors import InputError
from hf_ltl.evaluation.ngram import NGram
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import compare_with_baseline, score_decoder, score_results
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog

type SuffixFunction = Callable[[list[str]], Any]


def evaluate_callable(
    predict_suffix: SuffixFunction, log: EventLog, train_log: EventLog | None, rules: Rules, protocol: Protocol
) -> dict[str, Any]:
    """Score a function on complete cases. Its next activity is the first of its suffix.

    Args:
        predict_suffix: Maps a prefix, as a list of activities, to a suffix, or to a dictionary with one under `suffix`.
        log: The cases.
        train_log: The cases for the n-gram baseline, if any.
        rules: Control-flow rules, for `compliance` and for the baseline to enforce.
        protocol: Selects the prefixes and the edit distance.

    Returns:
        The suffix metrics of `evaluate`.

    Raises:
        InputError: If the function returns anything else, or there is no prefix to score.
    """
    traces = log.traces
    results = {}
    for case_index, length in protocol.select_prefixes(traces):
        if length <= len(traces[case_index]):
            suffix = _to_suffix(predict_suffix(traces[case_index][:length]))
            results[case_index, length] = DecodeResult(suffix, suffix[0] if suffix else None)
    if not results:
        raise InputError("there is no prefix to score: no case is longer than the prefix lengths")
    scores = score_results(results, log, protocol, rules)
    metrics = {
        "cases": len(log),
        **scores.summarize(),
        "protocol": protocol.name,
        "prefix_lengths": protocol.prefix_lengths,
    }
    if train_log is not None:
        ngram = NGram(train_log.traces, sorted(set().union(*train_log.traces)))
        decoder = Decoder(ngram, rules, int(train_log.lengths.max()))
        metrics |= compare_with_baseline(scores, score_decoder(decoder, log, protocol, DecodingOptions()))
    return metrics


def _to_suffix(prediction: Any) -> tuple[str, ...]:
    suffix = prediction.get("suffix") if isinstance(prediction, Mapping) else prediction
    if not isinstance(suffix, list | tuple) or not all(isinstance(name, str) for name in suffix):
        raise InputError(f"the function must return a list of activities for a prefix, not {prediction!r:.80}")
    return tuple(suffix)
