"""Render a DFA as DOT or SVG. Both omit the sink state, and so every transition that permanently violates a rule."""

from html import escape
from textwrap import wrap
from unicodedata import east_asian_width

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.automata.letters import OTHER, UNNAMED, Letter

MAX_DRAWN_STATES = 30
MAX_DRAWN_LINES = 300

_MAX_LABEL_LINE_LENGTH = 72  # In characters. The other sizes are in pixels.
_CHARACTER_WIDTH = 7.3
_LINE_HEIGHT = 17
_STATE_RADIUS = 15
_LANE_WIDTH = 14
_STATES_X = 50
_LABELS_X = 84
_STATE_COLORS = ["#1f6fb2", "#c2571a", "#2e7d32", "#8e44ad", "#b3264f", "#00796b", "#7a5c00"]

type Edges = dict[int, dict[int, list[str]]]
"""Source state -> target state -> the lines of the edge's label."""


def to_dot(letters: tuple[Letter, ...], table: NDArray, accepting: NDArray) -> str:
    """Render a DFA in Graphviz's DOT language.

    Args:
        letters: The alphabet.
        table: `(num_states, num_letters)` the next state.
        accepting: `(num_states,)` whether the state accepts.

    Returns:
        The source of a `digraph`.
    """
    edges = _build_edges(letters, table, accepting)
    statements = ["start [shape=point]", "start -> 0"]
    statements += [f"{state} [shape={'doublecircle' if accepting[state] else 'circle'}]" for state in edges]
    for source, labels in edges.items():
        for target, label_lines in labels.items():
            label = "\\n".join(map(_escape_dot_text, label_lines))
            statements.append(f'{source} -> {target} [label="{label}"]')
    return "digraph {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"


def to_svg(letters: tuple[Letter, ...], table: NDArray, accepting: NDArray) -> str | None:
    """Render a DFA as SVG, without Graphviz.

    The states form a column on the left, each with its outgoing edges below it. An edge runs right to the vertical
    lane of its target, which leads back into that state. So no line crosses a label, for any DFA and name length.

    Args:
        letters: The alphabet.
        table: `(num_states, num_letters)` the next state.
        accepting: `(num_states,)` whether the state accepts.

    Returns:
        An `svg` element, or None if there are more than `MAX_DRAWN_STATES` states or `MAX_DRAWN_LINES` label lines.
    """
    if len(table) > MAX_DRAWN_STATES:
        return None
    edges = _build_edges(letters, table, accepting)
    all_lines = [line for labels in edges.values() for label_lines in labels.values() for line in label_lines]
    if len(all_lines) > MAX_DRAWN_LINES:
        return None
    first_lane_x = _LABELS_X + max(map(_measure_text_width, all_lines), default=0) + 2 * _LANE_WIDTH

    elements = []
    y = 8
    y_by_state: dict[int, int] = {}
    label_ends_by_target: dict[int, list[tuple[int, int]]] = {}  # The (x, y) at which each incoming edge's label ends.
    for source, labels in edges.items():
        y_by_state[source] = y + _STATE_RADIUS
        y += 2 * _STATE_RADIUS + _LINE_HEIGHT
        for target, label_lines in sorted(labels.items(), key=lambda edge: edge[0] != source):
            color = "#555" if target == source else _get_state_color(target)
            path_start = f"M{_STATES_X} {y_by_state[source]}V{y - 8}q0 8 8 8"
            if target == source:
                elements.append(_render_path(f"{path_start}h8q10 0 10 -10t-14 -12", color))
                elements.append(_render_arrowhead(_STATES_X + 10, y - 22, -1, color))
            else:
                elements.append(_render_path(f"{path_start}H{_LABELS_X - 5}", "#999"))
                label_end_x = _LABELS_X + _measure_text_width(label_lines[0]) + 5
                label_ends_by_target.setdefault(target, []).append((label_end_x, y))
            for line_index, line in enumerate(label_lines):
                elements.append(_render_text(_LABELS_X, y + line_index * _LINE_HEIGHT, line, color))
            y += len(label_lines) * _LINE_HEIGHT + 4

    elements += _render_lanes(label_ends_by_target, y_by_state, first_lane_x)
    elements += _render_states(y_by_state, accepting)
    legend = "A case may end in a double circle. An event with no edge breaks a rule."
    elements.append(_render_text(8, y + 8, legend, "#555"))
    width = max(first_lane_x + len(label_ends_by_target) * _LANE_WIDTH, _measure_text_width(legend) + 16)
    height = y + 8 + _LINE_HEIGHT
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="monospace" font-size="12" stroke-width="1.3">'
        f'<rect width="{width}" height="{height}" fill="#fff"/>{"".join(elements)}</svg>'
    )


def _render_lanes(
    label_ends_by_target: dict[int, list[tuple[int, int]]], y_by_state: dict[int, int], first_lane_x: int
) -> list[str]:
    """Connect each label to its target state. Shorter lanes are placed further left, which reduces crossings."""

    def measure_lane_length(target: int) -> int:
        return int(np.ptp([y_by_state[target], *(label_y for _, label_y in label_ends_by_target[target])]))

    elements = []
    for lane_index, target in enumerate(sorted(label_ends_by_target, key=measure_lane_length)):
        lane_x = first_lane_x + lane_index * _LANE_WIDTH
        target_y = y_by_state[target]
        color = _get_state_color(target)
        for label_x, label_y in label_ends_by_target[target]:
            corner_dy = 8 if target_y > label_y else -8
            path_data = (
                f"M{label_x} {label_y}H{lane_x - 8}q8 0 8 {corner_dy}"
                f"V{target_y - corner_dy}q0 {corner_dy} -8 {corner_dy}H{_STATES_X + _STATE_RADIUS + 4}"
            )
            elements.append(_render_path(path_data, color))
        elements.append(_render_arrowhead(_STATES_X + _STATE_RADIUS + 1, target_y, -1, color))
    return elements


def _render_states(y_by_state: dict[int, int], accepting: NDArray) -> list[str]:
    """Render the start arrow, and a numbered circle for each state: a double one if it accepts."""
    elements = [
        _render_path(f"M8 {y_by_state[0]}h20", "#555"),
        _render_arrowhead(_STATES_X - _STATE_RADIUS - 1, y_by_state[0], 1, "#555"),
    ]
    for state, y in y_by_state.items():
        radii = [_STATE_RADIUS, _STATE_RADIUS - 3] if accepting[state] else [_STATE_RADIUS]
        for radius in radii:
            elements.append(
                f'<circle cx="{_STATES_X}" cy="{y}" r="{radius}" fill="#fff" stroke="{_get_state_color(state)}"/>'
            )
        elements.append(_render_text(_STATES_X - _measure_text_width(str(state)) // 2, y, str(state), "#000"))
    return elements


def _build_edges(letters: tuple[Letter, ...], table: NDArray, accepting: NDArray) -> Edges:
    is_sink = ~accepting & (table == np.arange(len(table))[:, None]).all(axis=1)
    edges: Edges = {}
    for source, targets in enumerate(table.tolist()):
        if source == 0 or not is_sink[source]:
            letters_by_target: dict[int, list[Letter]] = {}
            for letter, target in zip(letters, targets, strict=True):
                if not is_sink[target]:
                    letters_by_target.setdefault(target, []).append(letter)
            edges[source] = {
                target: _format_label(edge_letters, letters) for target, edge_letters in letters_by_target.items()
            }
    return edges


def _format_label(edge_letters: list[Letter], alphabet: tuple[Letter, ...]) -> list[str]:
    """List `edge_letters` in wrapped lines, or their complement if they include `OTHER` and it is about as short."""
    complement = [letter for letter in alphabet if letter not in edge_letters]
    if OTHER in edge_letters and len(complement) <= len(edge_letters) + 3:
        text = f"(anything but {', '.join(map(_format_letter, complement))})" if complement else "(anything)"
    else:
        text = ", ".join(map(_format_letter, edge_letters))
    return [line.replace("\0", " ") for line in wrap(text, _MAX_LABEL_LINE_LENGTH, break_on_hyphens=False)]


def _format_letter(letter: Letter) -> str:
    """Quote an ambiguous name, and replace its spaces with NULs so that `wrap` does not break it there."""
    if letter is None:
        name = UNNAMED
    else:
        is_plain = letter.isprintable() and letter.strip() == letter and letter[:1] not in "('\"" and "," not in letter
        name = letter if is_plain else repr(letter)
    return name.replace(" ", "\0")


def _escape_dot_text(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _measure_text_width(text: str) -> int:
    return round(_CHARACTER_WIDTH * sum(2 if east_asian_width(character) in "WF" else 1 for character in text))


def _get_state_color(state: int) -> str:
    return _STATE_COLORS[state % len(_STATE_COLORS)]


def _render_text(x: int, y: int, text: str, color: str) -> str:
    return f'<text x="{x}" y="{y + 4}" fill="{color}" xml:space="preserve">{escape(text)}</text>'


def _render_path(path_data: str, color: str) -> str:
    return f'<path d="{path_data}" fill="none" stroke="{color}"/>'


def _render_arrowhead(x: int, y: int, direction: int, color: str) -> str:
    """Render a triangle with its tip at (`x`, `y`). It points right if `direction` is 1, and left if it is -1."""
    return f'<path d="M{x} {y}l{-8 * direction} -4v8z" fill="{color}"/>'
