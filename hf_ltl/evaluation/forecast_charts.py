"""The report's charts of the forecast: calibration, and the errors over the cutoff times of a rolling backtest."""

from collections.abc import Sequence
from datetime import UTC, datetime

from hf_ltl.evaluation.charts import (
    PLOT_BOTTOM,
    PLOT_LEFT,
    PLOT_RIGHT,
    PLOT_TOP,
    Axis,
    Chart,
    DateAxis,
    Line,
    create_line_chart,
)
from hf_ltl.evaluation.forecast_metrics import Metrics

_MAX_CALIBRATION_CHARTS = 12
_DATE_AXIS_MARGIN = 20  # in pixels, so that the last date fits


def create_calibration_charts(metrics: Metrics) -> list[Chart]:
    """Create a chart for each rule that a scored case violates, or for those with the highest Brier scores.

    Args:
        metrics: The result of an evaluation or a backtest.

    Returns:
        The charts, in descending order of Brier score.
    """
    violated_rules = [entry for entry in metrics.get("risk", {}).get("by_rule", ()) if entry["rate"]]
    ticks = [0, 0.25, 0.5, 0.75, 1]
    axes = Axis(ticks, PLOT_LEFT, PLOT_RIGHT, ".0%"), Axis(ticks, PLOT_BOTTOM, PLOT_TOP, ".0%")
    charts = []
    for entry in sorted(violated_rules, key=lambda entry: -entry["brier"])[:_MAX_CALIBRATION_CHARTS]:
        lines = [
            Line("Perfect calibration", "ideal", [(0, 0), (1, 1)]),
            Line("Baseline", "secondary", entry.get("table_calibration", ())),
            Line("Model", "primary", entry["calibration"]),
        ]
        lines = [line for line in lines if line.points]
        charts.append(Chart(entry["rule"], "Predicted risk", "Observed violation rate", *axes, lines, []))
    return charts


def create_rolling_charts(backtests: Sequence[Metrics]) -> list[Chart]:
    """Create the charts of the model's and the baseline's errors over the cutoff times.

    Args:
        backtests: The results of backtests, in chronological order.

    Returns:
        A chart for the remaining time and one for the risk, where they are scored. Empty for a single backtest.
    """
    if len(backtests) < 2:
        return []
    cutoffs = [datetime.fromisoformat(backtest["as_of"]) for backtest in backtests]
    times = [cutoff.replace(tzinfo=UTC).timestamp() for cutoff in cutoffs]  # in local time
    date_format = "%Y-%m-%d" if (cutoffs[-1] - cutoffs[0]).days >= 2 else "%m-%d %H:%M"
    ticks = [times[0], (times[0] + times[-1]) / 2, max(times[-1], times[0] + 1)]
    x_axis = DateAxis(ticks, PLOT_LEFT, PLOT_RIGHT - _DATE_AXIS_MARGIN, date_format)
    max_error = max(backtest.get("remaining_time", {}).get("error_seconds", 0) for backtest in backtests)
    unit, unit_seconds = ("days", 86_400) if max_error >= 86_400 else ("hours", 3600)
    charts = []
    for title, y_label, section, key, baseline_prefix, divisor in (
        ("Remaining time", f"Mean error, {unit}", "remaining_time", "error_seconds", "baseline_", unit_seconds),
        ("Risk", "Mean Brier score", "risk", "brier", "table_", 1),
    ):
        lines = []
        for label, css_class, name in (("Baseline", "secondary", baseline_prefix + key), ("Model", "primary", key)):
            errors = (backtest.get(section, {}).get(name) for backtest in backtests)
            points = [(time, error / divisor) for time, error in zip(times, errors, strict=True) if error is not None]
            lines.append(Line(label, css_class, points))
        if chart := create_line_chart(title, "Cutoff time", y_label, lines, x_axis=x_axis):
            charts.append(chart)
    return charts
