"""Suffix metrics of a decoder on completed cases."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.context import DecodeRequest, Trace
from hf_ltl.decoding.decoder import Decoder, DecodeResult
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.evaluation.protocols import PrefixKey, Protocol
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog
from hf_ltl.logs.dataset import as_log

_NUM_BOOTSTRAP_RESAMPLES = 1000
_EMPTY_RESULT = DecodeResult((), None)


@dataclass
class Scores:
    """Per-prefix metrics. Each array has shape (num_prefixes,), except `is_violated`."""

    case_indices: NDArray  # the index of the prefix's case
    prefix_lengths: NDArray
    predicted_traces: list[Trace]  # the prefix followed by the predicted suffix
    distance: NDArray
    similarity: NDArray
    compliance: NDArray
    next_activity_accuracy: NDArray
    is_violated: NDArray | None = None  # (num_prefixes, num_rules), only if the rules read timestamps or attributes

    def get_verdicts(self, rules: Rules, rows: slice = slice(None)) -> NDArray:
        """Return whether each prediction in `rows` satisfies each rule, with shape (num_rows, num_rules)."""
        if self.is_violated is None:
            return rules.verdicts(self.predicted_traces[rows])
        return ~self.is_violated[rows]

    def mean(self, metric_name: str) -> float | None:
        """Average one metric over the prefixes.

        Args:
            metric_name: `distance`, `similarity`, `compliance` or `next_activity_accuracy`.

        Returns:
            The mean, or None if there is no prefix.
        """
        return float(getattr(self, metric_name).mean()) if len(self.case_indices) else None

    def summarize(self) -> dict[str, Any]:
        """Aggregate the metrics.

        Returns:
            The number of prefixes, each metric's mean, and the 95% confidence intervals of similarity and compliance.
        """
        metrics: dict[str, Any] = {"prefixes": len(self.case_indices)}
        for name in ("similarity", "compliance", "distance", "next_activity_accuracy"):
            metrics[name] = self.mean(name)
        for name in ("similarity", "compliance"):
            metrics[f"{name}_interval"] = compute_bootstrap_interval(self.case_indices, getattr(self, name))
        return metrics

    def compute_mean_by_length(self, metric_name: str) -> dict[int, float]:
        """Average one metric over the prefixes of each length.

        Args:
            metric_name: `distance`, `similarity`, `compliance` or `next_activity_accuracy`.

        Returns:
            The mean for each prefix length, in ascending order of length.
        """
        lengths, group_indices, group_sizes = np.unique(self.prefix_lengths, return_inverse=True, return_counts=True)
        means = np.bincount(group_indices, getattr(self, metric_name)) / group_sizes
        return dict(zip(lengths.tolist(), means.tolist(), strict=True))


def score_decoder(
    decoder: Decoder, cases: Any, protocol: Protocol, options: DecodingOptions, progress: bool = False
) -> Scores:
    """Predict a suffix for each of the protocol's prefixes, and compare it with the true suffix.

    Args:
        decoder: The model and its rules.
        cases: The completed cases, as a log or as traces.
        protocol: Selects the prefixes and the edit distance.
        options: The decoding options.
        progress: Whether to show a progress bar.

    Returns:
        The per-prefix metrics.
    """
    log = as_log(cases)
    requests = create_prefix_requests(decoder, log, protocol, options)
    results = decoder.decode(list(requests.values()), options, progress)
    return score_results(dict(zip(requests, results, strict=True)), log, protocol, decoder.rules)


def create_prefix_requests(
    decoder: Decoder, log: EventLog, protocol: Protocol, options: DecodingOptions
) -> dict[PrefixKey, DecodeRequest]:
    """Create a request for each of the protocol's prefixes whose length does not exceed that of its case."""
    traces = log.traces
    prefix_keys = [
        (index, length) for index, length in protocol.select_prefixes(traces) if length <= len(traces[index])
    ]
    case_indices, prefix_lengths = np.array(prefix_keys, int).reshape(-1, 2).T
    requests = decoder.create_requests(log.select(case_indices, prefix_lengths), options)
    return dict(zip(prefix_keys, requests, strict=True))


def score_results(results: dict[PrefixKey, DecodeResult], log: EventLog, protocol: Protocol, rules: Rules) -> Scores:
    """Score decoded suffixes. A case that is shorter than the prefix length has no result, and an empty suffix."""
    traces = [tuple(trace) for trace in log.traces]
    prefix_keys = protocol.select_prefixes(traces)
    compare_cached = cache(protocol.compare_suffixes)
    predicted_traces = []
    metric_rows = []
    for case_index, length in prefix_keys:
        prefix = traces[case_index][:length]
        true_suffix = traces[case_index][length:]
        true_next_activity = true_suffix[0] if true_suffix else None
        suffix, next_activity, *_ = results.get((case_index, length), _EMPTY_RESULT)
        predicted_traces.append(prefix + suffix)
        metric_rows.append((*compare_cached(prefix, suffix, true_suffix), next_activity == true_next_activity))
    case_indices, prefix_lengths = np.array(prefix_keys, int).reshape(-1, 2).T
    distance, similarity, accuracy = np.array(metric_rows, float).reshape(-1, 3).T
    if not rules.is_control_flow:
        case_violations = ~rules.verdicts(log)
        violation_rows = [
            results[key].is_violated if key in results else case_violations[key[0]] for key in prefix_keys
        ]
        is_violated = np.array(violation_rows).reshape(-1, len(rules))
        compliance = ~is_violated.any(axis=1)
    else:
        is_violated = None
        compliance = np.array(rules.holds(predicted_traces))
    return Scores(
        case_indices, prefix_lengths, predicted_traces, distance, similarity, compliance, accuracy, is_violated
    )


def compare_with_baseline(scores: Scores, baseline_scores: Scores) -> dict[str, Any]:
    """Return the baseline's metrics under `baseline_…`, and the 95% interval of the gain in similarity over it."""
    metrics = {f"baseline_{name}": value for name, value in baseline_scores.summarize().items() if name != "prefixes"}
    gains = scores.similarity - baseline_scores.similarity
    return metrics | {"gain_over_baseline_interval": compute_bootstrap_interval(scores.case_indices, gains)}


def compute_bootstrap_interval(case_indices: NDArray, values: NDArray) -> list[float] | None:
    """Compute a 95% confidence interval for a mean by the cluster bootstrap.

    It resamples cases, because the prefixes of one case are correlated.

    Args:
        case_indices: The case of each value, of shape (num_prefixes,).
        values: Shape (num_prefixes,).

    Returns:
        The lower and the upper bound, or None if there is no value.
    """
    if not len(case_indices):
        return None
    # A case is its (sum, count) pair, so a resample is a multinomial sample over the distinct pairs.
    case_totals = np.stack([np.bincount(case_indices, values), np.bincount(case_indices)], axis=1)
    distinct_totals, counts = np.unique(case_totals[case_totals[:, 1] > 0], axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    resampled_totals = rng.multinomial(counts.sum(), counts / counts.sum(), _NUM_BOOTSTRAP_RESAMPLES) @ distinct_totals
    return np.quantile(resampled_totals[:, 0] / resampled_totals[:, 1], [0.025, 0.975]).tolist()
