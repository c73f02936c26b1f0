"""Text output. `format_<command>` takes the workflow's `result` and the parsed `flags`, and yields lines.

Each string is one line: a line feed in it is printed as an escape.
"""

import shutil
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hf_ltl.cli.forecast_text import format_backtest, format_factor_ranking, format_rolling_backtest, format_verdicts
from hf_ltl.cli.formatting import format_all_rules, format_count, format_percent, format_proportion, format_table

type Result = dict[str, Any]
type Lines = Iterator[str]


def format_demo(result: Any, flags: Result) -> Lines:
    yield f"An export of {result['cases']:,} simulated insurance claims, some still running, should obey these rules:"
    yield from (f"  {rule}" for rule in result["rules"])
    yield ""
    yield "Two LSTMs learnt from it, recording errors and all. On clean cases, their rules of order hold in:"
    yield ""
    rows = [
        [row["logic_loss"], "enforced consensus" if row["enforce"] else "one free sample", *_build_metric_cells(row)]
        for row in result["comparison"]
    ]
    yield from format_table(["Logic loss", "Decoding", "Similarity", "Compliance"], rows)
    yield ""
    yield f"{result.worklist.summary} The most urgent:"
    yield ""
    yield from result.worklist.format_lines(_get_terminal_width(), limit=5)
    yield ""
    yield f"The export, the rules and the model are beside the worklist. Open {result['page']}"


def format_discover(result: Result, flags: Result) -> Lines:
    yield from result["texts"]
    if flags.get("deadlines") and not any(" within " in text for text in result["texts"]):
        yield ""
        yield "No deadline fits within the coverage. Try a lower --coverage."
    yield ""
    yield f"{result['coverage']:.1%} of the cases satisfy {format_all_rules(result['rules'])}. Wrote {flags['output']}"


def format_train(result: Result, flags: Result) -> Lines:
    if result["backtest"]:
        yield from format_backtest(result["backtest"])
        yield ""
    if result["test"]:
        yield from format_verdicts(result["test"])
    training_length = format_count(result["steps"], "steps")
    if result["world_size"] > 1:
        training_length += f" in {result['world_size']} processes"
    train_cases = format_count(result["train_cases"], "cases")
    yield f"Trained on {train_cases} for {training_length}. Wrote {flags['output_dir']}"
    if result["rules"]:
        compliant_proportion = format_proportion(result["compliant_train_cases"], result["train_cases"])
        yield f"{compliant_proportion} training cases obey {format_all_rules(result['rules'])}."
    elif flags.get("rules") == "discover":
        yield "No rule has enough support in these cases, so the model has none. Try more, or a lower --coverage."
    effect = result.get("validation")
    if effect and effect["enforced"]["prefixes"]:
        unenforced = effect["unenforced"]["similarity"]
        enforced = effect["enforced"]["similarity"]
        yield f"Enforcing them takes validation similarity from {unenforced:.3f} to {enforced:.3f}."
        yield from (f"  {rule} costs {cost:.3f} of similarity" for rule, cost in effect["costliest_rules"].items())
    if not result["test"]:
        yield from _format_excluded_cases(result)
    elif result["test"]["prefixes"]:
        yield ""
        yield from _format_suffix_metrics(result["test"])
    yield from _format_report_path(result)
    if "hub" in result:
        yield from format_push(result["hub"], flags)


def format_push(result: Result, flags: Result) -> Lines:
    yield f"Pushed to {result['url']}"


def format_evaluate(result: Result, flags: Result) -> Lines:
    if "backtests" in result:
        yield from format_rolling_backtest(result["backtests"])
    elif "backtest" in result:
        yield from format_backtest(result["backtest"])
    else:
        yield from format_verdicts(result)
        yield from _format_suffix_metrics(result)
    yield from format_factor_ranking(
        result["backtests"][-1] if "backtests" in result else result.get("backtest", result)
    )
    yield from _format_report_path(result)


def _format_suffix_metrics(result: Result) -> Lines:
    options = result["options"]
    decoding = options["decoding"] + (", enforced" if options["enforce"] and "enforcement" in result else "")
    yield f"Scored {result['scope']}: {result['cases']:,}, with {format_count(result['prefixes'], 'prefixes')}"
    yield from _format_excluded_cases(result)
    if result.get("sampled_prefixes"):
        yield "The prefixes are a random sample: `evaluate` with no --max-prefixes scores all."
    yield ""
    yield f"Protocol: {result['protocol']}. Decoding: {decoding}. In brackets: the 95% interval."
    yield ""
    rows = [
        [name, *_build_metric_cells(result, key_prefix), f"{result[f'{key_prefix}next_activity_accuracy']:.1%}"]
        for name, key_prefix in (("Model", ""), ("5-gram baseline", "baseline_"))
        if f"{key_prefix}similarity" in result
    ]
    header = ["", "Similarity", "Compliance", "Next activity"]
    if "enforcement" not in result:  # the model has no rules, so the compliance column is dropped
        for row in (header, *rows):
            del row[2]
    yield from format_table(header, rows)
    if result.get("compliant_cases", result["cases"]) < result["cases"]:
        compliant_proportion = format_proportion(result["compliant_cases"], result["cases"])
        yield f"{compliant_proportion} scored cases obey the rules. A prefix that has already lost one cannot comply."
    if "baseline_similarity" not in result:
        yield "For the baselines, pass --train-log."


def format_predict(result: Any, flags: Result) -> Lines:
    if "output" not in flags:
        lines = result.worklist.format_lines(_get_terminal_width())
        if lines:
            yield from lines
            yield ""
    yield result.worklist.summary + (f" Wrote {flags['output']}" if "output" in flags else "")
    if workload_summary := result.worklist.workload_summary:
        yield workload_summary
    yield from format_factor_ranking(result)
    if "baseline_warning" in result:
        yield result["baseline_warning"]
    warnings = Counter(warning for prediction in result["predictions"] for warning in prediction["warnings"])
    for warning, case_count in warnings.most_common(5):
        yield f"In {format_count(case_count, 'cases')}, {warning}."


def format_simulate(result: Result, flags: Result) -> Lines:
    cases = format_count(result["cases"], "cases")
    yield f"Wrote {cases} with {format_count(result['events'], 'events')} to {flags['output']}"
    if "compliant_cases" in result:
        yield f"{format_proportion(result['compliant_cases'], result['cases'])} obey the rules."


def _format_excluded_cases(result: Result) -> Lines:
    reasons = {"running": "probably still running", "recent": "begun so late that only the quick have ended"}
    if excluded_counts := result.get("left_out"):
        parts = ", and ".join(f"{count:,} {reasons[reason]}" for reason, count in excluded_counts.items())
        yield f"Left out of the test: {parts}. --finished scores every case."


def _build_metric_cells(result: Result, key_prefix: str = "") -> list[str]:
    low, high = result[f"{key_prefix}similarity_interval"]
    similarity = result[f"{key_prefix}similarity"]
    return [f"{similarity:.3f} ({low:.3f} to {high:.3f})", format_percent(result[f"{key_prefix}compliance"])]


def _get_terminal_width() -> int:
    return shutil.get_terminal_size((160, 24)).columns


def _format_report_path(result: Result) -> list[str]:
    return ["", f"Report: {result['report']}"] if result.get("report") else []
