"""The geometry of the report's line charts. The template renders them as SVG, and escapes their text."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

CHART_WIDTH = 350
CHART_HEIGHT = 250
PLOT_LEFT = 60
PLOT_RIGHT = 332
PLOT_TOP = 28
PLOT_BOTTOM = 208

_MAX_MARKERS = 50


class Line(NamedTuple):
    """One data series."""

    label: str
    css_class: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    """A linear scale that maps the first and the last tick to `start_pixel` and `end_pixel`."""

    ticks: list[float]
    start_pixel: int
    end_pixel: int
    format_spec: str

    @classmethod
    def from_range(
        cls, low: float, high: float, start_pixel: int, end_pixel: int, format_spec: str, min_step: float
    ) -> Axis:
        """Create an axis whose ticks are round numbers and cover `low` to `high` in about five steps."""
        raw_step = max((high - low) / 5, min_step)
        magnitude = 10 ** math.floor(math.log10(raw_step))
        step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= raw_step)
        first_index = math.floor(low / step)
        last_index = max(math.ceil(high / step - 1e-9), first_index + 1)
        ticks = [step * index for index in range(first_index, last_index + 1)]
        return cls(ticks, start_pixel, end_pixel, format_spec)

    def to_pixel(self, value: float) -> float:
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start_pixel + fraction * (self.end_pixel - self.start_pixel), 1)

    def format_tick(self, value: float) -> str:
        return format(value, self.format_spec)


class DateAxis(Axis):
    """An axis of Unix times in seconds, whose `format_spec` is for `strftime`."""

    def format_tick(self, value: float) -> str:
        return format(datetime.fromtimestamp(value, UTC), self.format_spec)


@dataclass(frozen=True)
class Chart:
    """A line chart. `vertical_lines` holds the label and the x value of each annotation."""

    title: str
    x_label: str
    y_label: str
    x_axis: Axis
    y_axis: Axis
    lines: list[Line]
    vertical_lines: list[tuple[str, float]]

    def to_pixels(self, line: Line) -> list[tuple[float, float]]:
        return [(self.x_axis.to_pixel(x), self.y_axis.to_pixel(y)) for x, y in line.points]

    def get_marker_pixels(self, line: Line) -> list[tuple[float, float]]:
        return self.to_pixels(line) if len(line.points) <= _MAX_MARKERS else []


def create_line_chart(
    title: str,
    x_label: str,
    y_label: str,
    lines: Iterable[Line],
    vertical_lines: Sequence[tuple[str, float]] = (),
    min_y_limit: float = 0,
    x_axis: Axis | None = None,
) -> Chart | None:
    """Create a chart whose y axis is from 0 to at least `min_y_limit`. The default `x_axis` has integer ticks.

    Points whose y is not finite are dropped. The result is None if no point remains.
    """
    finite_lines = []
    for line in lines:
        points = [(x, y) for x, y in line.points if math.isfinite(y)]
        if points:
            finite_lines.append(line._replace(points=points))
    if not finite_lines:
        return None
    x_values = [x for line in finite_lines for x, _ in line.points] + [x for _, x in vertical_lines]
    y_values = [y for line in finite_lines for _, y in line.points]
    x_axis = x_axis or Axis.from_range(min(x_values), max(x_values), PLOT_LEFT, PLOT_RIGHT, ",.0f", min_step=1)
    y_axis = Axis.from_range(0, max(*y_values, min_y_limit), PLOT_BOTTOM, PLOT_TOP, ".3g", min_step=1e-4)
    return Chart(title, x_label, y_label, x_axis, y_axis, finite_lines, list(vertical_lines))
