"""Text output for the scores of a forecast. Each string is one line."""

from collections.abc import Iterator
from typing import Any

from hf_ltl.cli.formatting import format_count, format_table
lazy from hf_ltl.manifest.verdicts import describe_unlisted_rules, list_verdicts

_MAX_RULE_COLUMNS = 4
_MAX_LISTED_RULES = 8
_MAX_LISTED_FACTORS = 5


def format_verdicts(metrics: dict[str, Any]) -> Iterator[str]:
    """Yield the verdicts of an evaluation or a backtest and then an empty line, or nothing if it has none."""
    rows = [
        [
            row.verdict,
            f"{row.case_count:,}",
            f"{row.censored_count:,}",
            row.loss,
            row.baseline_loss,
            "Remaining time" if row.rule is None else f"Risk of {row.rule}",
        ]
        for row in list_verdicts(metrics, _MAX_LISTED_RULES)
    ]
    if not rows:
        return
    yield from format_table(["Verdict", "Cases", "Censored", "Model error", "Baseline error", "Forecast"], rows)
    if unlisted_rules := describe_unlisted_rules(metrics, _MAX_LISTED_RULES):
        yield unlisted_rules
    yield "The baseline is a Kaplan-Meier table. Errors: mean absolute for a time, the Brier score for a risk."
    if time_metrics := metrics.get("remaining_time"):
        baseline_coverage = time_metrics.get("baseline_coverage")
        comparison = "" if baseline_coverage is None else f", and the baseline's {baseline_coverage:.1%}"
        yield f"The model's 80% interval covers {time_metrics['coverage']:.1%} of the finishes{comparison}."
    yield ""


def format_backtest(backtest: dict[str, Any]) -> Iterator[str]:
    """Yield the verdicts and the counts of one backtest."""
    yield from format_verdicts(backtest)
    cases = format_count(backtest["cases"], "cases")
    yield f"Backtest as of {backtest['as_of']}: {backtest['running']:,} of {cases} went on."
    if backtest["f1"] is not None:
        false_positive_count = backtest["found"] - backtest["rightly_found"]
        yield (
            f"It found {backtest['rightly_found']:,} of them, and {false_positive_count:,} that did not: "
            f"an F1 of {backtest['f1']:.3f}."
        )
    if backtest["censored"]:
        yield f"Censored, as probably running at the end of the log: {format_count(backtest['censored'], 'cases')}."
    yield from _format_top_violations([backtest])


def format_rolling_backtest(backtests: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a table with a row per cutoff time and a column per forecast. Of many rules, it counts the verdicts."""
    rule_count = max(sum(backtest.get("risk", {}).get("verdicts", {}).values()) for backtest in backtests)
    lists_rules = rule_count <= _MAX_RULE_COLUMNS
    rule_names = [entry["rule"] for entry in backtests[0].get("risk", {}).get("by_rule", ())] if lists_rules else []
    rows = []
    for backtest in backtests:
        cells = {
            row.rule: f"{row.verdict} ({row.case_count:,})"
            + (f" {row.loss.split()[0]} vs {row.baseline_loss}" if row.baseline_loss else "")
            for row in list_verdicts(backtest)
        }
        cutoff = backtest["as_of"][:16].replace("T", " ")
        row = [cutoff, *(cells.get(name, "not scored (0)") for name in (None, *rule_names))]
        if not lists_rules:
            row.append(", ".join(f"{count:,} {verdict}" for verdict, count in backtest["risk"]["verdicts"].items()))
        rows.append([*row, "" if backtest["f1"] is None else f"{backtest['f1']:.3f}"])
    rule_headers = [f"Rule {number}" for number in range(1, len(rule_names) + 1)] if lists_rules else ["Rules"]
    yield from format_table(["Cutoff", "Remaining time", *rule_headers, "F1"], rows)
    yield from (f"Rule {number}: {name}" for number, name in enumerate(rule_names, 1))
    yield "Each cell has the verdict, the number of cases, and the model's error vs a Kaplan-Meier table's."
    yield "The table is fitted anew at each cutoff. Train again when the model falls behind it."
    yield from _format_top_violations(backtests)


def format_factor_ranking(metrics: dict[str, Any]) -> Iterator[str]:
    """Yield the leading entries of `risk_factors`, if `metrics` has any."""
    if ranking := metrics.get("risk_factors"):
        factors = (f"{entry['name']} ({100 * entry['mean_effect']:.1f})" for entry in ranking[:_MAX_LISTED_FACTORS])
        yield f"What moves the risk most, in mean percentage points: {', '.join(factors)}."


def _format_top_violations(backtests: list[dict[str, Any]]) -> Iterator[str]:
    entries = [backtest["top_violations"] for backtest in backtests if "top_violations" in backtest]
    totals = {
        key: sum(entry[key] for entry in entries) for key in ("total", "horizon_risk", "nearest_due", "overall_risk")
    }
    if totals["total"]:
        scope = f" of one of {len(entries)} cutoffs" if len(entries) > 1 else ""
        yield (
            f"Of {format_count(totals['total'], 'cases')} that lost a rule within the horizon{scope}, "
            f"the worklist's top {entries[0]['top']} held {totals['horizon_risk']:,}. "
            f"By nearest due time: {totals['nearest_due']:,}. By overall risk: {totals['overall_risk']:,}."
        )
