"""`evaluate`: how well a model predicts held-out cases, or what followed past cutoff times."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from hf_ltl.decoding.cutoff_warnings import iter_cutoff_warnings
from hf_ltl.decoding.options import DecodingOptions, parse_horizon
from hf_ltl.decoding.pipeline import SuffixPipeline
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.decoding.validation import check_log
from hf_ltl.errors import InputError
from hf_ltl.evaluation.backtest import run_backtest
from hf_ltl.evaluation.callables import evaluate_callable
from hf_ltl.evaluation.evaluator import EvaluationResult, evaluate_predictor
from hf_ltl.evaluation.factor_ranking import rank_factors_of_prefixes, rank_factors_of_running_cases
from hf_ltl.evaluation.outcomes import ObservedCases, select_test_cases
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.report import render_report
from hf_ltl.evaluation.rows import build_prefix_rows, check_rows_file, save_rows
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog, LogOptions, read_log
from hf_ltl.logs.censoring import estimate_completion_probability
from hf_ltl.logs.snapshot import LAST_EVENT, AsOf, Snapshot, create_snapshot
from hf_ltl.manifest import Manifest
from hf_ltl.options import format_option
from hf_ltl.storage.reading import read_log_for_model
from hf_ltl.tensors import DeviceLike
from hf_ltl.workflows.held_out import get_trained_case_mask
from hf_ltl.workflows.outputs import check_output_file, check_outputs
from hf_ltl.workflows.recency import compute_recency_weights, count_finished_cases, repeat_by_weight
from hf_ltl.writing import expand_path, write_text

logger = logging.getLogger(__name__)


def evaluate(
    model: Any,
    source: Any,
    protocol: Protocol | None = None,
    train_source: Any = None,
    report: str | os.PathLike[str] | None = None,
    log_options: LogOptions | None = None,
    progress: bool = False,
    *,
    tokenizer: Any = None,
    as_of: AsOf | Sequence[AsOf] = None,
    finished: bool = False,
    rows: str | os.PathLike[str] | bool = False,
    device: DeviceLike = None,
    horizon: str | timedelta | None = None,
    explain: bool = False,
    rules: Any = None,
    **decoding: Any,
) -> dict[str, Any]:
    """Score a model on the cases that it was not trained on or, if the log has events after `as_of`, in a backtest.

    Args:
        model: A model directory, a repository id, a `SuffixPipeline`, a model with its `tokenizer`, or any
            function from a prefix to a suffix. A function is scored on all finished cases, and gets no report.
        source: A path, a table with a row per event, or a loaded log.
        protocol: Which prefixes to score, and how. By default, the suffix of every prefix.
        train_source: The log to fit the baselines on, if `source` lacks the training cases.
        report: The HTML report. By default it is beside the model directory, and a model in memory has none.
        log_options: How to read the logs. The model's stored options are the defaults.
        progress: Whether to show progress bars.
        tokenizer: The tokenizer of a model in memory.
        as_of: The cutoff time, or "last-event". A list of cutoff times makes a rolling backtest.
        finished: Whether every case has ended. Otherwise cases that are probably running are censored.
        rows: A .csv or .parquet file for a row per prefix, or True for a pandas frame under the key "rows".
        device: Where the model runs, such as "cpu" or "cuda:1". By default, this process's accelerator if there is one.
            A `SuffixPipeline` stays on its own device.
        horizon: The duration within which a backtest scores the worklist's order and the workload. By default, "7d".
        explain: Whether to rank the risk factors. A rolling backtest ranks them at its last cutoff time.
        rules: For a function, the rules that `compliance` counts. It is None if they read times or attributes.
        **decoding: Fields of `DecodingOptions`.

    Returns:
        What `hf-ltl evaluate --json` prints.

    Raises:
        InputError: If an input cannot be read, an output would overwrite one, there is nothing to score, or the model
            was trained on events after the cutoff time of a backtest.
    """
    if callable(model) and not isinstance(model, nn.Module | SuffixPipeline):
        if report or rows or as_of or explain or decoding:
            raise InputError("a function takes only protocol, train_source, log_options, finished and rules")
        return _evaluate_function(model, source, protocol or Protocol(), train_source, log_options, finished, rules)
    if rules is not None:
        raise InputError("rules is for a function. For a model, pass SuffixPipeline.from_pretrained(model, rules=...)")
    horizon_microseconds = parse_horizon(horizon)
    is_stored = isinstance(model, str | os.PathLike)
    report_path = get_report_path(report, model, "evaluation") if is_stored or report else None
    rows_path = None if isinstance(rows, bool) else expand_path(rows)
    outputs = {"rows": [rows_path], "report": [report_path]}
    check_outputs(outputs, log=source, train_log=train_source, model=_get_model_source(model))
    if rows_path is not None:
        check_rows_file(rows_path)
        check_output_file("rows", rows_path)
    pipeline = _get_pipeline(model, tokenizer, device)
    predictor = pipeline.predictor
    manifest = pipeline.manifest
    options = predictor.default_options.override(**pipeline.decoding | decoding)
    log_options = log_options or LogOptions()
    unfiltered_options = replace(log_options, end_activities=None)

    def read_cases(log_source: Any) -> EventLog:
        return read_log_for_model(
            log_source, unfiltered_options, manifest, predictor.reads_attributes
        ).drop_empty_cases()

    log = read_cases(source)
    check_log(predictor.create_context(log))
    end_activities = log_options.end_activities or manifest.log_options.get("end_activities")
    is_rolling = isinstance(as_of, Sequence) and not isinstance(as_of, str)
    if isinstance(as_of, Sequence) and not isinstance(as_of, str):
        snapshots = _create_rolling_snapshots(log, as_of)
    else:
        snapshots = [create_snapshot(log, as_of or LAST_EVENT)]
    for warning in iter_cutoff_warnings(snapshots[0], manifest, predictor.feature_extractor):
        logger.warning(warning)
    baseline_log = None if train_source is None else read_cases(train_source)
    assessment = None
    backtests = []
    if snapshots[0].has_later_events:
        if rows:
            raise InputError(
                f"a backtest does not support {format_option('rows')}. "
                f"`predict` with {format_option('as_of')} gives the prediction for each case"
            )
        for snapshot in snapshots:
            _check_no_temporal_leakage(manifest, log, snapshot)
        for snapshot in snapshots:
            train_cases = None if baseline_log is None else _observe_until(baseline_log, snapshot)
            backtests.append(
                run_backtest(predictor, log, snapshot, finished, options, progress, train_cases, horizon_microseconds)
            )
        if explain:
            context = predictor.create_context(snapshots[-1].log, snapshots[-1].cutoff_time)
            backtests[-1]["risk_factors"] = rank_factors_of_running_cases(predictor, context, options)
        result: dict[str, Any] = {"backtests": backtests} if is_rolling else {"backtest": backtests[0]}
    else:
        test_indices, train_log = _split_by_training(log, manifest, end_activities)
        result = {"scope": "held-out cases" if len(train_log) else "all cases"}
        if not (len(train_log) or manifest.seen_cases):
            logger.warning(
                "The model stores no hashes of its cases, and so cannot tell which cases it was trained on. "
                "If this log has any of them, its scores are too good"
            )
        if not len(test_indices):
            raise InputError(
                "the model was trained on every case of this log that is to be scored. Evaluate it on another"
            )
        end_time = None
        if predictor.feature_extractor.time_encoder and not (finished or end_activities or as_of == LAST_EVENT):
            end_time = snapshots[0].cutoff_time or create_snapshot(log).cutoff_time
        test_cases, excluded_counts = select_test_cases(ObservedCases.from_log(log, end_time), test_indices)
        train_end_time = end_time
        if baseline_log is not None:
            unseen_indices, train_log = _split_by_training(baseline_log, manifest, end_activities)
            train_log = train_log or baseline_log.select(unseen_indices)
            train_end_time = end_time and create_snapshot(baseline_log).cutoff_time
        elif len(train_log) < manifest.training.get("train_cases", 0):
            train_log = train_log.select([])  # the baseline would have fewer training cases than the model
        train_cases = ObservedCases.from_log(train_log, train_end_time)
        protocol = protocol or Protocol()
        assessment = _score_cases(predictor, manifest, test_cases, train_cases, protocol, options, progress)
        assessment.metrics |= {"left_out": excluded_counts, "censored": sum(excluded_counts.values())}
        if explain:
            assessment.metrics["risk_factors"] = rank_factors_of_prefixes(predictor, test_cases.log, options)
        result |= assessment.metrics
        if rows is True:
            result["rows"] = build_prefix_rows(predictor, assessment, options)
        elif rows_path is not None:
            save_rows(build_prefix_rows(predictor, assessment, options), rows_path)
    if report_path is None:
        return result | {"report": None}
    title = Path(model).resolve().name if is_stored else "a model in memory"
    html = render_report(title, assessment, predictor.rules, manifest, backtests)
    return result | {"report": write_report(report_path, html)}


def _evaluate_function(
    function: Any,
    source: Any,
    protocol: Protocol,
    train_source: Any,
    log_options: LogOptions | None,
    finished: bool,
    rules: Any,
) -> dict[str, Any]:
    log = read_log(source, log_options, attributes=False).drop_empty_cases()
    end_time = None if finished or (log_options and log_options.end_activities) else create_snapshot(log).cutoff_time
    cases, excluded_counts = select_test_cases(ObservedCases.from_log(log, end_time), log.sort_by_start())
    train_log = None if train_source is None else read_log(train_source, log_options, False).drop_empty_cases()
    rules = Rules.load(expand_path(rules)) if isinstance(rules, str | os.PathLike) else Rules.coerce(rules)
    metrics = evaluate_callable(function, cases.complete_log, train_log, rules.implied, protocol)
    if not rules.is_control_flow:  # A function gives no times or attributes to check these rules on.
        metrics |= {key: None for key in metrics if "compliance" in key}
    return {"scope": "all cases", **metrics, "left_out": excluded_counts, "censored": sum(excluded_counts.values())}


def _create_rolling_snapshots(log: EventLog, cutoffs: Sequence[AsOf]) -> list[Snapshot]:
    """Return a snapshot for each distinct cutoff time, in chronological order."""
    if not cutoffs:
        raise InputError(f"{format_option('as_of')} must have at least one cutoff time, and is empty")
    snapshots = {}
    for cutoff in cutoffs:
        snapshot = create_snapshot(log, cutoff)
        if not snapshot.has_later_events:
            raise InputError(
                f"a rolling backtest needs events after each cutoff time, and {format_option('as_of', str(cutoff))} "
                "has none"
            )
        snapshots[snapshot.cutoff_time or 0] = snapshot
    return [snapshots[cutoff_time] for cutoff_time in sorted(snapshots)]


def _observe_until(log: EventLog, snapshot: Snapshot) -> ObservedCases:
    """Return another `log` as it was known at the cutoff time of `snapshot`, or at its own end if that is earlier."""
    truncated = create_snapshot(log, snapshot.as_of)
    end_time = truncated.cutoff_time if truncated.has_later_events else create_snapshot(log).cutoff_time
    return ObservedCases.from_log(truncated.log, end_time)


def _get_model_source(model: Any) -> str | os.PathLike[str] | None:
    """Return the directory or repository that `model` names or was loaded from, if there is one."""
    if isinstance(model, str | os.PathLike):
        return model
    language_model = model.model if isinstance(model, SuffixPipeline) else model
    return getattr(language_model, "name_or_path", None) or None


def _get_pipeline(model: Any, tokenizer: Any, device: DeviceLike) -> SuffixPipeline:
    if isinstance(model, str | os.PathLike):
        return SuffixPipeline.from_pretrained(model, device=device)
    if isinstance(model, SuffixPipeline):
        if device is not None:
            raise InputError(f"device={device!r} cannot move a SuffixPipeline. Pass it to the pipeline's constructor")
        return model
    if tokenizer is None:
        raise InputError("a model in memory needs its tokenizer too: pass tokenizer=, or a SuffixPipeline")
    return SuffixPipeline(model, tokenizer, device=device)


def _score_cases(
    predictor: Predictor,
    manifest: Manifest,
    cases: ObservedCases,
    train_cases: ObservedCases,
    protocol: Protocol,
    options: DecodingOptions,
    progress: bool,
) -> EvaluationResult:
    log = cases.complete_log
    train_log = train_cases.log
    if not len(log):
        raise InputError(
            "every case that is to be scored is probably still running. "
            f"If they have ended, pass {format_option('finished', True)}"
        )
    if not any(length < len(log.traces[case]) for case, length in protocol.select_prefixes(log.traces)):
        raise InputError("there is no prefix to score: no case is longer than the prefix lengths")
    weighted_traces = None
    if train_log and manifest.training.get("favours_recent"):  # the baseline gets the model's weights
        finished_count = count_finished_cases(estimate_completion_probability(train_log))
        weights = compute_recency_weights(train_log.traces, finished_count)
        weighted_traces = repeat_by_weight(train_log.traces, weights.tolist())
    return evaluate_predictor(predictor, cases, train_cases, protocol, options, progress, weighted_traces)


def _split_by_training(log: EventLog, manifest: Manifest, end_activities: Any) -> tuple[NDArray, EventLog]:
    """Return the indices of the cases to score, and the log of the model's training cases, each by start time."""
    order = log.sort_by_start()
    is_trained = get_trained_case_mask(manifest, log)[order]
    is_scored = ~is_trained
    if end_activities:
        is_scored &= np.isin(log.case_ids, log.select_ending_in(end_activities).case_ids)[order]
    return order[is_scored], log.select(order[is_trained])


def _check_no_temporal_leakage(manifest: Manifest, log: EventLog, snapshot: Snapshot) -> None:
    """Refuse a model that was trained on events after the cutoff time, which would inflate a backtest's scores."""
    is_leaked = get_trained_case_mask(manifest, log)
    started_indices = np.flatnonzero(snapshot.log.lengths)
    is_leaked[snapshot.case_indices[started_indices]] &= ~get_trained_case_mask(
        manifest, snapshot.log.select(started_indices)
    )
    if is_leaked.any():
        raise InputError(
            f"the model was trained on events after {snapshot.as_of}, in {is_leaked.sum():,} cases. "
            f"Choose a later {format_option('as_of')}, or pass this one to `train`"
        )


def get_report_path(report: str | os.PathLike[str] | None, model: str | os.PathLike[str], kind: str) -> Path:
    """Return the path of the HTML report.

    Args:
        report: The user's choice. The default is beside the model directory, which must not contain case data.
        model: The model directory, or a repository id, whose default report is in the working directory.
        kind: "evaluation" or "report", for the default file name.

    Raises:
        InputError: If `report` does not end in .html or .htm.
    """
    if report is not None:
        if Path(report).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{format_option('report')} must end in .html, not {Path(report).name}")
        return expand_path(report)
    model_directory = expand_path(model).resolve()
    is_remote = kind == "evaluation" and not model_directory.exists()
    parent_directory = Path.cwd() if is_remote else model_directory.parent
    return parent_directory / f"{model_directory.name}.{kind}.html"


def write_report(path: Path, html: str) -> str | None:
    """Write the report and return its path. On failure, log a warning and return None, so the metrics are not lost."""
    try:
        write_text(path, html)
    except InputError as error:
        logger.warning("%s. Choose another path with %s", error, format_option("report"))
        return None
    return str(path)
