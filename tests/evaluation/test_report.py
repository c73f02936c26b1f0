import math
import re
from html.parser import HTMLParser

import pytest

from hf_ltl import Rules
from hf_ltl.evaluation.charts import PLOT_BOTTOM, PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, Line, create_line_chart
from hf_ltl.evaluation.evaluator import evaluate_predictor
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.report import render_report
from hf_ltl.manifest import Manifest
from tests.evaluation.ngram_predictor import GREEDY, make_cases, make_predictor, make_traces

TRAIN_TRACES = ["abc", "abc", "acb"]
TEST_TRACES = ["abc", "abc", "abc", "acb"]
SUFFIX_PROTOCOL = Protocol()
RULES = ["Init[a]", "End[c]"]
HISTORY = [
    {"step": 10, "cross_entropy": 2.0},
    {"step": 10, "eval_cross_entropy": 2.1, "sampled_compliance": 0.25, "sampled_similarity": 0.3},
    {"step": 20, "cross_entropy": 1.0, "logic_loss": 0.5},
    {"step": 20, "eval_cross_entropy": 1.1, "sampled_compliance": 0.9999, "sampled_similarity": 0.4},
    {"step": 30, "eval_cross_entropy": math.nan, "sampled_compliance": 0.5, "sampled_similarity": 0.2},
]
TRAINING = {"history": HISTORY, "logic_start": 10, "best_step": 20}


class ParsedReport(HTMLParser):
    """The tags, attributes and visible text of a report."""

    def __init__(self, html):
        super().__init__()
        self.html = html
        self.tags = []
        self.attributes = set()
        self.text_nodes = []
        self.feed(html)
        self.text = " ".join(" ".join(self.text_nodes).split())
        self.headings = re.findall("<h2>(.*)</h2>", html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(dict(attrs))

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text_nodes.append(data)


def build_report(
    test=TEST_TRACES,
    train=TRAIN_TRACES,
    rules=RULES,
    training=TRAINING,
    name="claims",
    baseline=True,
    protocol=SUFFIX_PROTOCOL,
):
    train_traces = make_traces(*train)
    evaluation = None
    if test:
        train_cases = make_cases(train_traces) if baseline else None
        evaluation = evaluate_predictor(
            make_predictor(train_traces, rules), make_cases(make_traces(*test), name), train_cases, protocol, GREEDY
        )
    return ParsedReport(render_report(name, evaluation, Rules(rules), Manifest(training=training)))


def test_a_full_report_has_every_section_and_is_self_contained():
    page = build_report()
    assert page.headings == [
        "Verdict against the baseline",
        "How good the forecast is",
        "How good the suffixes are",
        "Similarity by prefix length",
        "Compliance by rule",
        "What enforcement contributes",
        "What the logic loss contributes",
        "Training",
        "Example cases",
    ]
    assert page.tags.count("svg") == 5
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert not re.search(r"\b(nan|None|inf)\b|url\(|@import", page.html)


def test_every_chart_has_axis_titles_and_every_table_has_distinct_column_names():
    page = build_report()
    assert page.html.count("rotate(-90)") == page.tags.count("svg")
    assert {"Predicted risk", "Observed violation rate", "Perfect calibration"} <= set(page.text_nodes)
    headers = [re.findall("<th>(.*?)</th>", table) for table in page.html.split("<table")[1:]]
    assert len(headers) >= 4
    assert all(len(set(names)) == len(names) > 0 for names in headers)


def test_the_report_shows_the_metrics():
    text = build_report(rules=["Init[a]", "Absence2[c]"], test=["abc", "abcc"]).text
    assert "5 prefixes of 2 cases" in text
    assert f"{(1 + 1 + 2 / 3 + 1 / 2 + 0) / 5:.3f} 0.389 to 1.000 Baseline 0.633" in text
    assert "not clearly better or worse than the baseline's" in text
    assert "1 of the 2 true cases (50.0%) obey every rule" in text
    assert "Absence2[c] 50.0% 100.0%" in text
    assert "1 rule that no case and no prediction breaks Init[a]" in text


def test_samples_are_compared_before_the_logic_loss_and_at_the_best_step():
    assert (
        "Before the loss step 10 25.0% 0.300 With the loss step 20 99.9% 0.400" in build_report().text
    )  # never 100.0%


def test_no_effect_is_attributed_to_a_logic_loss_that_was_not_used():
    text = build_report(training=TRAINING | {"logic_start": None}).text
    assert "trained without it" in text
    assert "With the loss" not in text


def test_an_example_marks_the_events_without_a_match():
    page = build_report(test=["abc", "axc", "abc"], train=["abc"], rules=[], protocol=Protocol("suffix", [1]))
    bad_example = page.html.partition("<h3>Bad")[2]
    assert "case claims 1, similarity 0.50" in bad_example
    assert re.findall('unmatched">(.*)</span>', bad_example) == ["x", "b"]


def test_html_in_names_is_escaped():
    name = "<script>x</script><img src=x>&amp; {{ 7*7 }}"
    traces = [["a", name, "c"], ["a", name, name, "c"], ["a", "c"]]
    rule = f'Absence["{name}"]'
    page = build_report(traces, traces, [rule, f'G("{name}" -> F c)'], name=name)
    assert not {"script", "img"} & set(page.tags)
    assert {name, f"Prediction report: {name}", *Rules([rule])} <= set(page.text_nodes)
    assert f"case {name} " in page.text


def test_without_rules_the_rule_sections_are_omitted():
    page = build_report(rules=[], training={"history": HISTORY[:1]})
    assert page.headings == ["How good the suffixes are", "Similarity by prefix length", "Training", "Example cases"]
    assert not re.search("rule|complian|enforce", page.text, re.IGNORECASE)


def test_without_held_out_cases_only_training_is_shown():
    page = build_report(test=None)
    assert "No case was held out" in page.text
    assert page.headings == ["What the logic loss contributes", "Training"]


def test_the_report_renders_without_a_prefix_a_baseline_or_a_history():
    assert "no prefix to score" in build_report(test=["a"]).text
    page = build_report(baseline=False, training={})
    assert "--train-log" in page.text
    assert "no baseline" in page.text
    assert not re.search(r"Baseline \d", page.text)
    assert "Training" not in page.headings


def test_whole_trace_with_cases_that_end_before_the_prefix():
    page = build_report(test=["a", "abc", "abcbc", "abcbcbc"], protocol=Protocol("whole-trace"))
    assert "12 prefixes of 4 cases" in page.text
    assert "case claims 0" not in page.text


def test_the_page_stays_small_for_long_cases_and_many_rules():
    names = [f"step {number}" for number in range(300)]
    page = build_report([names], [["a", "b"]], [f"Absence[{name}]" for name in names])
    assert "Not shown: 240 rules" in page.text
    assert len(page.html) < 100_000


@pytest.mark.parametrize("points", [[(1, 0)], [(5, 0.3), (5, 7e4)], [(0, 1e-9), (123_456, math.inf), (9, 2.5)]])
def test_points_stay_within_the_plot_area(points):
    chart = create_line_chart("", "", "", [Line("", "", points)], vertical_lines=[("", 40)])
    assert all(
        PLOT_LEFT <= x <= PLOT_RIGHT and PLOT_TOP <= y <= PLOT_BOTTOM for x, y in chart.to_pixels(chart.lines[0])
    )
    for axis in (chart.x_axis, chart.y_axis):
        assert 2 <= len(set(map(axis.format_tick, axis.ticks))) == len(axis.ticks) <= 8
