"""`train`: from a log and rules to a model directory and its test metrics."""

import logging
import os
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_ltl.decoding.predictor import Predictor
from hf_ltl.evaluation.backtest import run_backtest
from hf_ltl.evaluation.budget import TEST_BUDGET, VALIDATION_BUDGET
from hf_ltl.evaluation.enforcement import measure_enforcement_effect
from hf_ltl.evaluation.evaluator import evaluate_predictor
from hf_ltl.evaluation.outcomes import ObservedCases, select_test_cases
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.report import render_report
from hf_ltl.manifest import Manifest
from hf_ltl.modeling import LTLModel
from hf_ltl.storage.checkpoints import remove_checkpoints
from hf_ltl.storage.lock import lock_directory
from hf_ltl.storage.model_directory import save_model_directory
from hf_ltl.training.launch import is_main_process
from hf_ltl.workflows.base_model import PRESETS
from hf_ltl.workflows.evaluate import get_report_path, write_report
from hf_ltl.workflows.fit import fit_model
from hf_ltl.workflows.output_dir import check_no_existing_model, check_no_foreign_files, list_replaced_paths
from hf_ltl.workflows.outputs import check_outputs, is_same_path
from hf_ltl.workflows.plan import Plan, RuleSource
from hf_ltl.workflows.push import push
from hf_ltl.workflows.resume import is_checkpoint_in, is_run_finished, select_checkpoint
from hf_ltl.workflows.trackers import Trackers
from hf_ltl.writing import expand_path

logger = logging.getLogger(__name__)

_VALIDATION_SAMPLES = 32  # the comparison uses common random numbers, so few samples suffice


def train(
    source: Any,
    output_dir: str | os.PathLike[str],
    rules: RuleSource = None,
    model: str | os.PathLike[str] = "lstm",
    *,
    overwrite: bool = False,
    resume: bool = False,
    report: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model, test it on the latest cases, and save it.

    Args:
        source: A path, a table with a row per event, or a loaded log.
        output_dir: The model directory to write.
        rules: The rules, a rule file, or "discover". By default, those of a fine-tuned `model`, or none.
        model: "lstm", "gpt", or a directory or repository id with any causal LM's config or weights.
        overwrite: Whether to replace a model or an unfinished run in `output_dir`.
        resume: Whether to resume from the latest checkpoint in `output_dir`, if there is one.
        report: The HTML report. By default it is beside `output_dir`.
        progress: Whether to show progress bars.
        **settings: Keywords of `Plan`, which include the fields of `LTLTrainingArguments`.

    Returns:
        What `hf-ltl train --json` prints. It is empty on every process but the main one.

    Raises:
        InputError: If an input or a setting is invalid, `output_dir` is in use, or training diverges.
    """
    output_directory = expand_path(output_dir)
    report = get_report_path(report, output_directory, "report")
    if os.fspath(model).startswith("~"):
        model = expand_path(model)
    if checkpoint := settings.get("resume_from_checkpoint"):
        settings["resume_from_checkpoint"] = os.fspath(expand_path(checkpoint))
    _check_outputs(output_directory, report, source, rules, model, settings.get("resume_from_checkpoint"))
    with lock_directory(output_directory) if is_main_process() else nullcontext(), closing(Trackers()) as trackers:
        check_no_foreign_files(output_directory)
        if not (overwrite or resume or settings.get("resume_from_checkpoint")):
            check_no_existing_model(output_directory)
        plan = Plan(source, output_directory, rules, model, **settings)
        if resume and is_run_finished(output_directory, plan.manifest):
            logger.info("%s already holds this run's model", output_directory)
            plan.model = LTLModel.from_pretrained(output_directory).to(plan.args.device)
            manifest = plan.model.manifest
        else:
            manifest = fit_model(
                plan, select_checkpoint(plan.args, plan.manifest, resume, overwrite), progress, trackers
            )
        args = plan.args
        if args.process_index:
            return {}
        remove_checkpoints(output_directory)
        summary = _evaluate_and_save(plan, manifest, report, progress)
        trackers.log_test_metrics(
            (summary["test"] or {}) | ({"backtest": summary["backtest"]} if summary["backtest"] else {})
        )
        if args.push_to_hub:
            repo_id = args.hub_model_id or output_directory.resolve().name
            summary["hub"] = push(
                output_directory, repo_id, args.hub_private_repo, token=args.hub_token, revision=args.hub_revision
            )
        return summary


def _check_outputs(
    output_directory: Path, report: Path, source: Any, rules: RuleSource, model: Any, checkpoint: str | None
) -> None:
    """Refuse a run that would overwrite or delete one of its inputs.

    Two inputs are meant to be replaced: a model that is fine-tuned in place, and a checkpoint in `output_directory`.
    """
    is_in_place = is_same_path(model, output_directory)
    is_checkpoint_in_output = checkpoint is not None and is_checkpoint_in(Path(checkpoint), output_directory)
    check_outputs(
        {"output_dir": list_replaced_paths(output_directory), "report": [report]},
        log=source,
        rules=None if rules == "discover" else rules,
        model=None if is_in_place or model in PRESETS else model,
        checkpoint=None if is_checkpoint_in_output else checkpoint,
    )


def _evaluate_and_save(plan: Plan, manifest: Manifest, report: Path, progress: bool) -> dict[str, Any]:
    """Score the trained model, and write the metrics to its model directory and to `report`."""
    output_directory = Path(plan.args.output_dir)
    predictor = Predictor(plan.model, plan.rules)
    summary = dict(plan.summary)
    summary["reads"] = {
        "times": predictor.feature_extractor.time_encoder is not None,
        "attributes": predictor.feature_extractor.attribute_names,
    }
    validation_log = plan.mature_validation_log
    if len(plan.rules) and len(validation_log):
        protocol = VALIDATION_BUDGET.limit_prefixes(Protocol(), validation_log.traces, plan.model)
        options = replace(
            predictor.default_options, num_samples=min(predictor.default_options.num_samples, _VALIDATION_SAMPLES)
        )
        summary["validation"] = measure_enforcement_effect(predictor, validation_log, protocol, options)

    has_times = predictor.feature_extractor.time_encoder is not None
    end_time = plan.snapshot.cutoff_time if has_times and not plan.args.finished else None
    excluded_counts: dict[str, int] = {}
    assessment = None
    results: dict[str, Any] = {}
    if len(plan.test):
        test_cases, excluded_counts = select_test_cases(ObservedCases.from_log(plan.log, end_time), plan.test)
        if not test_cases.is_running.all():
            protocol = TEST_BUDGET.limit_prefixes(Protocol(), test_cases.complete_log.traces, plan.model)
            train_cases = ObservedCases.from_log(plan.train, end_time)
            assessment = evaluate_predictor(
                predictor, test_cases, train_cases, protocol, predictor.default_options, progress, plan.weighted_traces
            )
            assessment.metrics |= {"left_out": excluded_counts, "censored": sum(excluded_counts.values())}
            results |= assessment.metrics

    backtest_result = None
    if plan.snapshot.has_later_events and has_times:
        backtest_result = run_backtest(
            predictor, plan.full_log, plan.snapshot, plan.finished, predictor.default_options, progress
        )
        # The manifest is published, and the exact cutoff time could identify an event.
        results["backtest"] = {name: value for name, value in backtest_result.items() if name != "as_of"}
    if results:
        manifest = manifest.with_results(results)
    manifest = manifest.with_training(**summary)
    save_model_directory(output_directory, plan.model, manifest)

    backtests = [backtest_result] if backtest_result else []
    html = render_report(output_directory.resolve().name, assessment, plan.rules, manifest, backtests)
    summary |= {"steps": manifest.training["steps"], "left_out": excluded_counts, "backtest": backtest_result}
    test_metrics = {"scope": "held-out cases", **assessment.metrics} if assessment else None
    return summary | {"test": test_metrics, "report": write_report(report, html)}
