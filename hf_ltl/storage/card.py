"""The model card: a model directory's README.md."""

import json
import re
from importlib.resources import files
from itertools import filterfalse
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, StrictUndefined

from hf_ltl.logic.syntax.calendar_parser import is_calendar_line, parse_calendar
from hf_ltl.logic.syntax.declare import get_template_formula
from hf_ltl.logic.syntax.descriptions import describe_formula
from hf_ltl.logic.syntax.formula import Constraint
from hf_ltl.logic.syntax.printer import unparse, unparse_condition
from hf_ltl.logic.syntax.statement import parse_statement
from hf_ltl.logs.calendars import Calendar
from hf_ltl.logs.durations import format_duration
from hf_ltl.manifest import Manifest
from hf_ltl.manifest.verdicts import describe_unlisted_rules, list_verdicts
from hf_ltl.modeling import LTLModel
from hf_ltl.models.architectures import get_architecture
from hf_ltl.models.tokenizer import Vocabulary

REPO_PLACEHOLDER = "FOLDER_OR_REPO"  # in the usage example, until a push replaces it with the repository id
INSTALLATION = "`hf-ltl` is not on PyPI. Install it from a checkout of its source with `pip install .`, on Python 3.15."
MAX_LISTED_ITEMS = 200  # applies to rules, activities and attributes separately
_MAX_EXPANDED_COUNT = 5  # the formula of a counting template grows with its count
_METRIC_NAMES = {
    "similarity": "Suffix similarity",
    "compliance": "Rule compliance",
    "next_activity_accuracy": "Next-activity accuracy",
}


def render_card(model: LTLModel, manifest: Manifest, log_name: str = "an unnamed event log", **metadata: Any) -> str:
    """Render the model card from `card_template.md`.

    Args:
        model: The model to describe.
        manifest: Its rules, training settings and test results.
        log_name: How the card refers to the training log. The default is anonymous, as a file name can be sensitive.
        **metadata: Keywords of `ModelCardData`.

    Returns:
        Markdown with a YAML header.
    """
    architecture = get_architecture(model.config).name
    title = f"{architecture} suffix predictor"
    if "base_model" in manifest.training:
        metadata = {"base_model": manifest.training["base_model"]} | metadata
    results = manifest.results if manifest.results.get("prefixes") else {}
    calendars = {calendar.name: calendar for calendar in map(parse_calendar, filter(is_calendar_line, manifest.rules))}
    rule_texts = list(filterfalse(is_calendar_line, manifest.rules))
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {
        "code": format_code_span,
        "count": "{:,}".format,
        "percent": _format_percent,
        "duration": format_duration,
    }
    template = environment.from_string(files(__package__).joinpath("card_template.md").read_text("utf-8"))
    return template.render(
        metadata=_render_metadata(title, log_name, results, [*(model.language_model.model_tags or ())], metadata),
        title=title,
        kind=architecture,
        log_name=log_name,
        parameters=model.num_parameters(),
        activities=Vocabulary(model.tokenizer).activities,
        rules=[_describe_rule(text, calendars) for text in rule_texts[:MAX_LISTED_ITEMS]],
        rule_count=len(rule_texts),
        calendars=[calendar.text for calendar in calendars.values()][:MAX_LISTED_ITEMS],
        max_listed_items=MAX_LISTED_ITEMS,
        placeholder=REPO_PLACEHOLDER,
        installation=INSTALLATION,
        manifest=manifest,
        inputs=model.feature_extractor if model.forecaster else None,
        training=manifest.training,
        results=results,
        verdicts=list_verdicts(manifest.get_forecast_results()),
        unlisted_rules=describe_unlisted_rules(manifest.get_forecast_results()),
    )


def _format_percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def format_code_span(text: str) -> str:
    """Return `text` as a one-line Markdown code span, in which no character is markup."""
    if not text.isprintable() or text != text.strip():
        text = json.dumps(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _describe_rule(text: str, calendars: dict[str, Calendar]) -> dict[str, str | None]:
    _, formula, scope = parse_statement(text, calendars)
    description = describe_formula(formula, format_code_span)
    if scope:
        description = f"in a case with {format_code_span(unparse_condition(scope))}, {description}"
    ltlf = None
    if isinstance(formula, Constraint) and formula.count <= _MAX_EXPANDED_COUNT:
        ltlf = unparse(get_template_formula(formula))
    return {"description": description[0].upper() + description[1:], "text": text, "ltlf": ltlf}


def _render_metadata(
    title: str, log_name: str, results: dict[str, Any], tags: list[str], extra_metadata: dict[str, Any]
) -> str:
    eval_results = [
        EvalResult(
            task_type="suffix-prediction",
            dataset_type="event-log",
            dataset_name=f"Held-out cases of {log_name}",
            metric_type=metric,
            metric_name=name,
            metric_value=round(float(results[metric]), 4),
        )
        for metric, name in _METRIC_NAMES.items()
        if results.get(metric) is not None
    ]
    card_data = ModelCardData(
        library_name="transformers",
        tags=["hf-ltl", "suffix-prediction", "process-mining", "ltlf", "declare", *tags],
        model_name=title if eval_results else None,
        eval_results=eval_results or None,
        inference=False,
        **extra_metadata,
    )
    return card_data.to_yaml()
