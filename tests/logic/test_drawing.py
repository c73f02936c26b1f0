import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from hf_ltl import Rules
from hf_ltl.logic.syntax.formula import Constraint

SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"
NAMES_WITH_SPECIAL_CHARACTERS = ["<script>alert(1)</script>", 'a"]; b -> c [label="', "back\\N\\", "R&amp;D", "日本語"]


def extract_svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG_NAMESPACE}text")]


def test_dot_has_the_live_states_and_their_edges():
    assert Rules(["Init[a]"]).compile().to_dot().splitlines() == [
        "digraph {",
        "  start [shape=point];",
        "  start -> 0;",
        "  0 [shape=circle];",
        "  1 [shape=doublecircle];",
        '  0 -> 1 [label="a"];',
        '  1 -> 1 [label="(anything)"];',
        "}",
    ]


def test_svg_has_a_circle_per_live_state_and_a_label_per_edge():
    svg = Rules(["Precedence[a, b]"]).compile()._repr_svg_()
    assert len(list(ElementTree.fromstring(svg).iter(f"{SVG_NAMESPACE}circle"))) == 1 + 2 * 2
    assert {"a", "(anything but a, b)", "(anything)"} <= set(extract_svg_texts(svg))


@pytest.mark.parametrize("name", NAMES_WITH_SPECIAL_CHARACTERS)
def test_names_are_escaped_in_svg(name):
    assert name in extract_svg_texts(Rules([Constraint("Init", (name,))]).compile()._repr_svg_())


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("name", NAMES_WITH_SPECIAL_CHARACTERS)
def test_names_are_escaped_in_dot(name):
    dot = Rules([Constraint("Init", (name,))]).compile().to_dot()
    assert name in extract_svg_texts(subprocess.check_output(["dot", "-Tsvg"], input=dot.encode()))


@pytest.mark.parametrize("name", ["a, b", "(anything)", "two\nlines\x00", " padded"])
def test_ambiguous_names_are_quoted(name):
    assert repr(name) in extract_svg_texts(Rules([Constraint("Init", (name,))]).compile()._repr_svg_())


def test_a_contradiction_is_one_state():
    assert extract_svg_texts(Rules(["false"]).compile()._repr_svg_())[:-1] == ["0"]


def test_a_large_automaton_gives_a_summary():
    dfa = Rules(["Existence40[a]"]).compile()
    assert dfa._repr_svg_() is None
    assert repr(dfa) == "<DFA: 41 states, 1 accepting, 2 letters>"
    assert dfa.to_dot().count("->") == 82
