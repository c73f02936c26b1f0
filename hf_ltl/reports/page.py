"""The worklist as a self-contained HTML page. Its script renders embedded JSON, so log text is never parsed as HTML."""

import base64
import hashlib
import html
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib.resources import files
from itertools import count
from string import Template
from typing import Any

from hf_ltl.reports.cases import MIN_AT_RISK, MIN_HIGH_RISK, Case
from hf_ltl.reports.formatting import (
    RISK_FACTOR_CAVEAT,
    STALLED_CAVEAT,
    WHAT_IF_CAVEAT,
    format_activity,
    format_alternatives,
    format_expected_count,
    format_factor_value,
)
from hf_ltl.reports.ordering import DEFAULT_ORDER
from hf_ltl.reports.tables import build_csv_rows
from hf_ltl.reports.time_formatting import parse_iso_time, to_local_epoch_seconds
from hf_ltl.reports.worklist_data import WorklistData
from hf_ltl.writing import iter_csv_lines

_MAX_NEXT_ACTIVITIES = 3
# They are concatenated into one module, because a page without network access cannot import any.
_SCRIPT_NAMES = ("data", "formatting", "dom", "columns", "view", "table", "overview", "timeline", "dialog", "main")
_NOTICE_ELEMENT = '<p id="notice" role="alert">{}</p>'


def render_page(worklist: WorklistData) -> bytes:
    """Return the HTML document in UTF-8, with its style sheet, script and data inline."""
    style = _read_asset("page.css")
    script = "\n".join(_read_asset(f"{name}.js") for name in _SCRIPT_NAMES)
    data = _build_page_data(worklist)
    data_json = json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=to_local_epoch_seconds)
    document = Template(_read_asset("page.html")).substitute(
        style=style,
        style_hash=_compute_csp_hash(style),
        script=script,
        script_hash=_compute_csp_hash(script),
        data=data_json.replace("<", r"\u003c"),
        what_if_caveat=WHAT_IF_CAVEAT,
        risk_factor_caveat=RISK_FACTOR_CAVEAT,
        notice=_NOTICE_ELEMENT.format(""),
    )
    return document.encode()


def insert_notice(page: bytes, text: str) -> bytes:
    """Return a page from `render_page` with `text` in a banner at its top."""
    empty_element, element = (_NOTICE_ELEMENT.format(content).encode() for content in ("", html.escape(text)))
    return page.replace(empty_element, element, 1)


def _read_asset(file_name: str) -> str:
    return files(__package__).joinpath("assets", file_name).read_text("utf-8")


def _build_page_data(worklist: WorklistData) -> dict[str, Any]:
    """Return the data for data.js. Activities, rules, states and warnings are indices into the string table `names`."""
    log = worklist.log
    time_formatter = worklist.time_formatter
    string_indices: dict[str | None, int] = defaultdict(count().__next__)
    event_seconds = time_formatter.compute_local_event_seconds()
    case_offsets = log.case_offsets.tolist()

    def encode_strings(texts: Iterable[str]) -> list[int]:
        return list(map(string_indices.__getitem__, texts))

    def encode_rule_statuses(case: Case) -> list[list[Any]]:
        encoded_statuses = []
        for status in case.rule_statuses:
            fields: list[Any] = [
                string_indices[status.rule],
                string_indices[status.label],
                _round_optional(status.risk),
            ]
            if status.due or status.owed_activities:
                owed_text = format_alternatives(status.owed_activities)
                fields += [status.due, _round_optional(status.seconds_until_due), string_indices[owed_text]]
            encoded_statuses.append(fields)
        return encoded_statuses

    def encode_case(case: Case, csv_line: str) -> dict[str, Any]:
        prediction = case.prediction
        suffix_timestamps = prediction.get("suffix_timestamps") if case.has_ending else None
        return {
            "id": case.id,
            "shown": [values[case.index] for values in worklist.extra_columns.values()],
            "status": case.status,
            "running": _round_optional(case.running_probability),
            "isRunning": case.is_running,
            "stalled": case.is_stalled,
            "events": encode_strings(log.traces[case.index]),
            "times": event_seconds[case_offsets[case.index] : case_offsets[case.index + 1]],
            "seen": case.last_observation_time,
            "silence": _round_optional(case.time_since_last_event),
            "next": [
                [string_indices[format_activity(candidate["activity"])], _round_optional(candidate["probability"])]
                for candidate in prediction["likely_next"][:_MAX_NEXT_ACTIVITIES]
            ],
            "finish": case.completion_times,
            "risk": _round_optional(case.overall_risk),
            "horizonRisk": _round_optional(case.horizon_risk),
            "change": case.change,
            "previousRisk": _round_optional(prediction.get("previous_overall_risk")),
            "factors": [
                [
                    string_indices[factor["name"]],
                    format_factor_value(factor, time_formatter.is_date_only),
                    factor["effect"],
                ]
                for factor in case.risk_factors
            ],
            "rules": encode_rule_statuses(case),
            "owed": [case.rule_statuses.index(status) for status in case.obligations],
            "suffix": encode_strings(prediction["suffix"]) if case.has_ending else None,
            "suffixTimes": [time_formatter.to_local(parse_iso_time(text)) for text in suffix_timestamps or ()],
            "stillBroken": encode_strings(case.suffix_violations if case.has_ending else ()),
            "whatIf": [
                [
                    string_indices[activity],
                    _round_optional(probability),
                    _round_optional(risk),
                    list(map(round, remaining_seconds)),
                    rank,
                ]
                for activity, probability, risk, remaining_seconds, rank in case.what_if_outcomes
            ],
            "warnings": encode_strings(prediction["warnings"]),
            "csv": csv_line,
        }

    csv_header, *csv_lines = iter_csv_lines(build_csv_rows(worklist))
    records = list(map(encode_case, worklist.cases, csv_lines, strict=True))
    listed_ids = {case.id for case in worklist.cases}
    return {
        "asOf": time_formatter.to_local(worklist.as_of),
        "zone": time_formatter.zone_name
        or (worklist.as_of.tzname() if worklist.as_of and log.utc_offset_minutes is not None else None),
        "hasTimes": log.times is not None,
        "isDaily": time_formatter.is_date_only,
        "counts": worklist.counts,
        "only": worklist.only,
        "stalledCaveat": STALLED_CAVEAT,
        "orderTitle": "Most urgent first" if worklist.sort == DEFAULT_ORDER else f"As written (by {worklist.sort})",
        "horizon": worklist.horizon,
        "hasChanges": worklist.has_changes,
        "minRisks": {"atRisk": MIN_AT_RISK, "highRisk": MIN_HIGH_RISK},
        "rules": encode_strings(worklist.rules),
        "ruleTexts": list(worklist.rule_texts.items()),
        "workload": worklist.workload and _encode_workload(worklist.workload),
        "factorRanking": worklist.factor_ranking,
        "unlistedIds": [case_id for case_id in log.case_ids if case_id not in listed_ids],
        "csvHeader": csv_header,
        "shown": [[name, _infer_type_name(values)] for name, values in worklist.extra_columns.items()],
        "keys": list(records[0]) if records else [],
        "cases": [list(record.values()) for record in records],
        "names": list(string_indices),
    }


def _encode_workload(workload: Mapping[str, Any]) -> dict[str, Any]:
    def encode_counts(entries: Mapping[str, Any]) -> list[tuple[str, str]]:
        names = sorted(entries, key=lambda name: -entries[name]["expected"])
        return [(name, format_expected_count(entries[name])) for name in names if entries[name]["expected"] >= 0.05]

    return {
        "completions": format_expected_count(workload["completions"]),
        "violations": encode_counts(workload["violations"]),
        "activities": encode_counts(workload["activities"]),
        "days": workload["by_day"],
    }


def _round_optional(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _infer_type_name(values: list[Any]) -> str:
    return next((type(value).__name__ for value in values if value is not None), "str")


def _compute_csp_hash(source: str) -> str:
    """Return the SHA-256 digest by which the Content Security Policy allows an inline style sheet or script."""
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
