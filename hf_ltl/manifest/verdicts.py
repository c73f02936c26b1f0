"""A forecast's verdicts against its baseline, as the terminal, the report and the model card show them."""

from typing import Any, NamedTuple

from hf_ltl.logs.durations import format_duration


class VerdictRow(NamedTuple):
    """One forecast beside its baseline.

    Attributes:
        rule: The rule's name, or None for the remaining time.
        verdict: `better`, `worse` or `unclear`; or `not scored` without a case, or `no baseline`.
        case_count: The number of scored cases.
        censored_count: The number of censored cases.
        loss: The model's mean absolute error or Brier score, formatted. Empty if there is none.
        baseline_loss: The same for the baseline.
    """

    rule: str | None
    verdict: str
    case_count: int
    censored_count: int
    loss: str
    baseline_loss: str


def list_verdicts(metrics: dict[str, Any], max_rules: int | None = None) -> list[VerdictRow]:
    """List the verdicts of an evaluation or a backtest.

    Args:
        metrics: Its result, with any `remaining_time` and `risk`.
        max_rules: Of more rules than this, only those with the highest Brier scores are listed.

    Returns:
        A row for the remaining time, and one for each entry of `by_rule`. An older model's results have no row.
    """
    rows = []
    time_metrics = metrics.get("remaining_time") or {}
    if "verdict" in time_metrics:
        error = time_metrics["error_seconds"]
        baseline_error = time_metrics.get("baseline_error_seconds")
        baseline_loss = "" if baseline_error is None else format_duration(baseline_error, error or 1)
        rows.append(_create_row(time_metrics, format_duration(error), baseline_loss))
    for rule_metrics in _select_rules(metrics, max_rules):
        if "verdict" in rule_metrics:
            scores = (rule_metrics["brier"], rule_metrics.get("table_brier"))
            rows.append(_create_row(rule_metrics, *("" if score is None else f"{score:.4f}" for score in scores)))
    return rows


def describe_unlisted_rules(metrics: dict[str, Any], max_rules: int | None = None) -> str | None:
    """Summarize the verdicts of all rules, if `list_verdicts` has only some.

    Args:
        metrics: As for `list_verdicts`.
        max_rules: As for `list_verdicts`.

    Returns:
        The text, or None if every rule is listed.
    """
    counts = metrics.get("risk", {}).get("verdicts", {})
    if sum(counts.values()) <= len(_select_rules(metrics, max_rules)):
        return None
    summary = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    return f"These rules have the highest Brier scores. Of all {sum(counts.values()):,}: {summary}."


def _select_rules(metrics: dict[str, Any], max_rules: int | None) -> list[dict[str, Any]]:
    entries = metrics.get("risk", {}).get("by_rule", [])
    if max_rules is None or len(entries) <= max_rules:
        return entries
    return sorted(entries, key=lambda entry: -(entry["brier"] or 0))[:max_rules]


def _create_row(metrics: dict[str, Any], loss: str, baseline_loss: str) -> VerdictRow:
    verdict = metrics["verdict"]
    if not baseline_loss:
        verdict = "no baseline" if loss else "not scored"
    return VerdictRow(metrics.get("rule"), verdict, metrics["count"], metrics["censored"], loss, baseline_loss)
