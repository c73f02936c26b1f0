"""The HTML evaluation report: one file without scripts or network requests, whose size is bounded for any log."""

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import compress
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from numpy.typing import NDArray
from rapidfuzz.distance import LCSseq

from hf_ltl.evaluation import charts
from hf_ltl.evaluation.charts import Chart, Line, create_line_chart
from hf_ltl.evaluation.evaluator import EvaluationResult
from hf_ltl.evaluation.forecast_charts import create_calibration_charts, create_rolling_charts
from hf_ltl.evaluation.scores import Scores
from hf_ltl.logic.rules import Rules
from hf_ltl.logs.durations import format_duration
from hf_ltl.manifest import Manifest
from hf_ltl.manifest.verdicts import describe_unlisted_rules, list_verdicts

_MAX_LENGTH_BINS = 40
_MAX_LISTED_RULES = 60
_MAX_PREFIX_EVENTS = 12
_MAX_SUFFIX_EVENTS = 24
_EXAMPLE_SIMILARITY_QUANTILES = {"Good": 0.9, "Typical": 0.5, "Bad": 0.1}
_MAX_VERDICTS_PER_BATCH = 10_000_000


def render_report(
    title: str,
    evaluation: EvaluationResult | None,
    rules: Rules,
    manifest: Manifest,
    backtests: Sequence[dict[str, Any]] = (),
) -> str:
    """Render the report.

    Args:
        title: The model's name.
        evaluation: The result on held-out cases, or None if there are none.
        rules: The rules that were evaluated.
        manifest: Supplies the training history.
        backtests: The results of backtests in chronological order. The last replaces the forecast of `evaluation`.

    Returns:
        The HTML document.
    """
    training = manifest.training
    metrics = evaluation.metrics if evaluation else {}
    forecast_metrics = backtests[-1] if backtests else metrics
    variables: dict[str, Any] = {
        "title": title,
        "rule_count": len(rules),
        "training": training,
        "metrics": metrics,
        "backtests": backtests,
        "rolling_charts": create_rolling_charts(backtests),
        "forecast": forecast_metrics,
        "calibration_charts": create_calibration_charts(forecast_metrics),
        "loss_charts": _create_loss_charts(training),
        "logic_effect": _summarize_logic_loss_effect(training),
    }
    if evaluation and len(evaluation.scores.case_indices):
        variables["length_chart"] = _create_length_chart(evaluation)
        variables["rule_table"] = _build_rule_table(evaluation, rules) if len(rules) else None
        variables["examples"] = _select_examples(evaluation, rules)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": _format_number, "percent": _format_percent, "duration": format_duration}
    environment.filters |= {"verdicts": list_verdicts, "unlisted_rules": describe_unlisted_rules}
    template = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(variables, layout=charts)


def _format_number(value: float | None, format_spec: str = ".3f") -> str:
    return "–" if value is None else format(value, format_spec).replace("-", "−")


def _format_percent(fraction: float | None) -> str:
    """Show 0% and 100% only for exactly 0 and 1, so that rounding hides no violation in a large log."""
    if fraction and fraction < 1:
        fraction = min(max(fraction, 0.001), 0.999)
    return _format_number(fraction, ".1%")


def _create_length_chart(evaluation: EvaluationResult) -> Chart | None:
    lines = []
    if evaluation.baseline_scores:
        lines.append(Line("Baseline", "secondary", _bin_similarity_by_length(evaluation.baseline_scores)))
    lines.append(Line("Model", "primary", _bin_similarity_by_length(evaluation.scores)))
    return create_line_chart("Similarity", "Events known so far", "Mean similarity", lines, min_y_limit=1)


def _bin_similarity_by_length(scores: Scores) -> list[tuple[float, float]]:
    """Return the mean prefix length and similarity in equal-frequency bins, which bound noise and page size."""
    _, length_indices, length_counts = np.unique(scores.prefix_lengths, return_inverse=True, return_counts=True)
    shorter_counts = length_counts.cumsum() - length_counts
    _, length_bins = np.unique(shorter_counts * _MAX_LENGTH_BINS // len(length_indices), return_inverse=True)
    prefix_bins = length_bins[length_indices]
    bin_sizes = np.bincount(length_bins, length_counts)
    mean_lengths = np.bincount(prefix_bins, scores.prefix_lengths) / bin_sizes
    mean_similarities = np.bincount(prefix_bins, scores.similarity) / bin_sizes
    return list(zip(mean_lengths.tolist(), mean_similarities.tolist(), strict=True))


def _get_training_curve(training: dict[str, Any], key: str) -> list[tuple[float, float]]:
    return [(entry["step"], entry[key]) for entry in training.get("history", ()) if entry.get(key) is not None]


def _get_step_annotations(training: dict[str, Any]) -> list[tuple[str, float]]:
    steps = {"logic loss starts": training.get("logic_start"), "model kept": training.get("best_step")}
    return [(label, step) for label, step in steps.items() if step]


def _create_loss_charts(training: dict[str, Any]) -> list[Chart]:
    loss_charts = []
    for title, key in (("Cross-entropy", "cross_entropy"), ("Logic loss", "logic_loss")):
        lines = [
            Line("Training", "secondary", _get_training_curve(training, key)),
            Line("Validation", "primary", _get_training_curve(training, f"eval_{key}")),
        ]
        chart = create_line_chart(title, "Training step", "Loss", lines, _get_step_annotations(training))
        if chart:
            loss_charts.append(chart)
    return loss_charts


def _summarize_logic_loss_effect(training: dict[str, Any]) -> dict[str, Any] | None:
    """Return the chart of the unenforced samples, and their last metrics before the loss and up to the best step."""
    lines = [
        Line("Obey every rule", "primary", _get_training_curve(training, "sampled_compliance")),
        Line("Similarity", "secondary", _get_training_curve(training, "sampled_similarity")),
    ]
    annotations = _get_step_annotations(training)
    chart = create_line_chart("Unenforced samples", "Training step", "Mean score", lines, annotations, min_y_limit=1)
    if not chart:
        return None
    entries = [entry for entry in training["history"] if entry.get("sampled_compliance") is not None]
    logic_start_step = training.get("logic_start") or 0
    best_step = training.get("best_step") or entries[-1]["step"]
    entries_before = [entry for entry in entries if entry["step"] <= logic_start_step]
    entries_after = [entry for entry in entries if logic_start_step < entry["step"] <= best_step]
    return {
        "chart": chart,
        "before": entries_before[-1] if entries_before else None,
        "after": entries_after[-1] if entries_after else None,
    }


def _build_rule_table(evaluation: EvaluationResult, rules: Rules) -> dict[str, Any]:
    """Return the compliance of the true cases and of the predictions, for the rules that are violated most often."""
    traces = evaluation.log.traces
    scores = evaluation.scores
    if scores.is_violated is None:
        violating_traces = compress(traces, np.logical_not(rules.holds(traces)))
        violating_predictions = compress(scores.predicted_traces, ~scores.compliance)
        true_rates = _count_violations(violating_traces, rules) / len(traces)
        predicted_rates = _count_violations(violating_predictions, rules) / len(scores.predicted_traces)
    else:
        true_rates = 1 - rules.verdicts(evaluation.log).mean(axis=0)
        predicted_rates = scores.is_violated.mean(axis=0)
    max_rates = np.maximum(true_rates, predicted_rates)
    violated_count = np.count_nonzero(max_rates)
    listed_indices = np.argsort(-max_rates, kind="stable")[: min(_MAX_LISTED_RULES, violated_count)]
    names = rules.names
    return {
        "rows": [(names[index], 1 - true_rates[index], 1 - predicted_rates[index]) for index in listed_indices],
        "violated_count": violated_count,
        "satisfied_rules": list(compress(names, max_rates == 0))[:_MAX_LISTED_RULES],
    }


def _count_violations(traces: Iterable[Sequence[str]], rules: Rules) -> NDArray:
    """Return the number of traces that violate each rule, with shape (num_rules,)."""
    variant_counts = list(Counter(map(tuple, traces)).items())
    batch_size = max(1, _MAX_VERDICTS_PER_BATCH // len(rules))
    violation_counts = np.zeros(len(rules))
    for start in range(0, len(variant_counts), batch_size):
        variants, case_counts = zip(*variant_counts[start : start + batch_size], strict=True)
        violation_counts += np.array(case_counts, np.float32) @ ~rules.verdicts(variants)
    return violation_counts


def _select_examples(evaluation: EvaluationResult, rules: Rules) -> list[dict[str, Any]]:
    """Return the predictions at fixed quantiles of similarity, which avoids selection bias."""
    scores = evaluation.scores
    suffix_lengths = evaluation.log.lengths[scores.case_indices] - scores.prefix_lengths
    sorted_rows = np.lexsort((suffix_lengths, scores.similarity))
    sorted_rows = sorted_rows[suffix_lengths[sorted_rows] > 0]  # A complete case has no suffix to predict.
    if len(sorted_rows) < len(_EXAMPLE_SIMILARITY_QUANTILES):
        return []
    examples = []
    for label, quantile in _EXAMPLE_SIMILARITY_QUANTILES.items():
        row = sorted_rows[int(quantile * len(sorted_rows))]
        case_index = scores.case_indices[row]
        length = scores.prefix_lengths[row]
        prefix = scores.predicted_traces[row][:length]
        predicted_suffix = scores.predicted_traces[row][length:]
        true_suffix = evaluation.log.traces[case_index][length:]
        edits = LCSseq.editops(true_suffix, predicted_suffix)
        deleted_indices = {edit.src_pos for edit in edits if edit.tag == "delete"}
        inserted_indices = {edit.dest_pos for edit in edits if edit.tag == "insert"}
        is_satisfied = scores.get_verdicts(rules, slice(row, row + 1))[0]
        examples.append(
            {
                "label": label,
                "case_id": evaluation.log.case_ids[case_index],
                "similarity": scores.similarity[row],
                "prefix": _create_excerpt(prefix, set(), max(0, length - _MAX_PREFIX_EVENTS), _MAX_PREFIX_EVENTS),
                "true_suffix": _create_excerpt(true_suffix, deleted_indices),
                "predicted_suffix": _create_excerpt(predicted_suffix, inserted_indices),
                "violated_rules": list(compress(rules.names, ~is_satisfied)),
            }
        )
    return examples


def _create_excerpt(
    activities: Sequence[str], unmatched_indices: set[int], start: int = 0, max_events: int = _MAX_SUFFIX_EVENTS
) -> dict[str, Any]:
    indexed_activities = enumerate(activities[start : start + max_events], start)
    events = [(activity, index in unmatched_indices) for index, activity in indexed_activities]
    return {"earlier_count": start, "events": events, "later_count": len(activities) - start - len(events)}
