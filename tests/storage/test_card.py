import re
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from hf_ltl import LTLModel, Rules, activity_tokenizer
from hf_ltl.logic.syntax.declare import BINARY_TEMPLATES, COUNTING_TEMPLATES, UNARY_TEMPLATES
from hf_ltl.logic.syntax.descriptions import describe_formula
from hf_ltl.logic.syntax.parser import parse
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims
from hf_ltl.manifest import Manifest
from hf_ltl.storage.card import MAX_LISTED_ITEMS, render_card
from hf_ltl.storage.hub import REPO_PLACEHOLDER
from hf_ltl.workflows.train import train
from scripts.write_model_cards import write_cards
from tests.models.tiny import MODEL_KINDS, create_tiny_model, write_log

MARKDOWN = MarkdownIt("commonmark").enable("table")


@pytest.fixture(scope="module", params=MODEL_KINDS)
def trained(request, tmp_path_factory):
    """A model directory, and the result of `train`."""
    directory = tmp_path_factory.mktemp("card")
    log = write_log(directory / "log.csv", simulate_claims(25).traces)
    settings = {"max_steps": 2, "logic_loss": "local", "save_strategy": "no"}
    return directory / "model", train(log, directory / "model", Rules(CLAIM_RULES), request.param, **settings)


def render_test_card(names, rules):
    tokenizer = activity_tokenizer(names)
    return render_card(LTLModel(create_tiny_model("lstm", tokenizer), tokenizer), Manifest(rules=list(Rules(rules))))


def parse_inline_tokens(card):
    return [part for block in MARKDOWN.parse(ModelCard(card).text) for part in block.children or ()]


def test_the_metadata_holds_the_test_results(trained):
    model_directory, summary = trained
    data = ModelCard.load(model_directory / "README.md").data
    assert data.library_name == "transformers"
    assert len(data.to_dict()["model-index"]) == 1
    scores = {result.metric_type: result.metric_value for result in data.eval_results}
    names = ("similarity", "compliance", "next_activity_accuracy")
    assert scores == pytest.approx({name: summary["test"][name] for name in names}, abs=1e-4)


def test_the_card_gives_the_rules_the_protocol_the_baseline_and_the_limits(trained):
    model_directory, summary = trained
    card = (model_directory / "README.md").read_text("utf-8")
    assert all(f"`{rule}`" in card for rule in Rules(CLAIM_RULES))
    assert "`Approve` does not occur before the first `Assess damage`" in card
    assert f"| 5-gram baseline | {summary['test']['baseline_similarity']:.3f}" in card
    assert "The protocol is `suffix`" in card
    assert "## Limits" in card


def test_the_usage_snippet_runs(trained, capsys):
    model_directory, _ = trained
    [snippet] = re.findall("```python\n(.*?)```", (model_directory / "README.md").read_text("utf-8"), re.DOTALL)
    exec(snippet.replace(REPO_PLACEHOLDER, model_directory.as_posix()), {})
    assert capsys.readouterr().out.endswith("] True []\n")


@pytest.mark.parametrize("stored_format", ["format-1", "format-2"])
def test_a_model_without_verdicts_gets_a_card_without_them(stored_format):
    model = LTLModel.from_pretrained(Path(__file__).parents[1] / "fixtures" / stored_format / "lstm")
    card = render_card(model, model.manifest)
    assert "# LSTM suffix predictor\n\nThis model predicts" in card


def test_a_model_that_was_never_scored_claims_no_results():
    card = ModelCard(render_test_card(["a"], []))
    assert "model-index" not in card.data.to_dict()
    assert "has not been scored" in card.text
    assert "has no rules" in card.text


@pytest.mark.parametrize(
    "name",
    ["<b>bold</b>", "[link](x)", "![image](x)", "`", "a``b`", "```python", "*a* | _b_", "{{ 7 * 7 }}", "{a}", "a\\"],
)
def test_a_name_stays_text(name):
    quoted = '"' + name.replace("\\", "\\\\") + '"'
    parts = parse_inline_tokens(render_test_card([name, "b"], [f"Response[{quoted}, b]", f"G({quoted} -> F b)"]))
    assert {part.type for part in parts} == {"text", "code_inline", "softbreak", "hardbreak"}
    assert [part.content for part in parts if part.type == "code_inline"].count(name) == 3  # two rules, and the list


def test_a_name_with_line_breaks_starts_no_section():
    def list_block_types(name):
        return [block.type for block in MARKDOWN.parse(render_test_card([name], []))]

    assert list_block_types("a\n\n# Title\n\n---\n") == list_block_types("a")


def test_long_lists_are_cut_and_say_so():
    names = [f"step{number:03}" for number in range(MAX_LISTED_ITEMS + 1)]
    card = render_test_card(names, [f"Absence2[{name}]" for name in names])
    assert names[-2] in card
    assert names[-1] not in card
    assert f"All {MAX_LISTED_ITEMS + 1} are in `hf_ltl.json`" in card
    assert "and more in `tokenizer.json`" in card


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("Absence[a]", "a never occurs"),
        ("Absence2[a]", "a occurs at most once"),
        ("Existence2[a]", "a occurs at least twice"),
        ("Exactly3[a]", "a occurs exactly 3 times"),
        ("Not Succession[a, b]", "b never occurs after a"),
        ("G(a -> F b)", "now and at every later event, if the event is a, then (now or later, the event is b)"),
        ("!a U (b | c)", "the event is not a until (the event is b or the event is c), which must happen"),
        ("a R b", "the event is b up to and including an event at which the event is a, or to the end"),
        ("!(Init[a] & End[b])", "it is false that ((the first event is a) and (the last event is b))"),
    ],
)
def test_rules_are_described_in_english(rule, expected):
    assert describe_formula(parse(rule), str) == expected


@pytest.mark.parametrize("template", [*COUNTING_TEMPLATES, *UNARY_TEMPLATES, *BINARY_TEMPLATES])
def test_every_template_has_words_that_name_its_activities(template):
    names = ["one", "other"] if template in BINARY_TEMPLATES else ["one"]
    description = describe_formula(parse(f"{template}[{', '.join(names)}]"))
    assert all(repr(name) in description for name in names)


def test_the_script_writes_a_card_for_each_model_with_credit(tmp_path):
    write_cards(write_log(tmp_path / "log.csv", simulate_claims(12).traces), tmp_path, max_steps=1)
    for kind in MODEL_KINDS:
        card = ModelCard.load(tmp_path / f"sepsis-{kind}.md")
        assert "Sepsis" in card.data.eval_results[0].dataset_name
        assert "Mannhardt" in card.text


def test_model_cards_holds_the_template_in_use():
    root = Path(__file__).parents[2]
    assert (root / "model_cards/template.md").samefile(root / "hf_ltl/storage/card_template.md")
