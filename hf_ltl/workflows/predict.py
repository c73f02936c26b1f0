"""`predict`: which cases of a log are running, and their suffixes, risks and finish times."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from pathlib import Path
from typing import Any

from hf_ltl.decoding.annotations import add_changes, add_risk_factors, create_earlier_snapshot
from hf_ltl.decoding.cutoff_warnings import iter_cutoff_warnings
from hf_ltl.decoding.options import DecodingOptions, parse_horizon
from hf_ltl.decoding.predictor import WORKLOAD_KEY, Predictor
from hf_ltl.decoding.risk_factors import rank_risk_factors
from hf_ltl.decoding.validation import check_log
from hf_ltl.decoding.workload import summarize_workload
from hf_ltl.errors import InputError
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog, LogOptions
from hf_ltl.logs.local_time import SECOND
from hf_ltl.logs.snapshot import LAST_EVENT, AsOf, create_snapshot
from hf_ltl.manifest import Manifest
from hf_ltl.manifest.verdicts import list_verdicts
from hf_ltl.modeling import LTLModel
from hf_ltl.options import format_option
from hf_ltl.reports.extra_columns import get_extra_columns
from hf_ltl.reports.ordering import DEFAULT_ORDER, check_view
from hf_ltl.reports.worklist import Worklist
from hf_ltl.storage.reading import read_log_for_model
from hf_ltl.tensors import DeviceLike, select_device
from hf_ltl.workflows.outputs import check_output_file, check_outputs
from hf_ltl.workflows.ranks import map_across_processes
from hf_ltl.writing import expand_path, write_text

logger = logging.getLogger(__name__)

_MAX_NAMED_FORECASTS = 5


class Predictions(dict[str, Any]):
    """A dictionary with `as_of`, `workload`, and `predictions` in the log's order. `worklist` tabulates them.

    It also has any `warnings` about the whole log, `baseline_warning` if the model did not beat the baseline when it
    was tested, and with `explain` the ranking `risk_factors`.
    """

    worklist: Worklist


@dataclass(frozen=True)
class PredictOptions:
    """What to predict and to list. `predict` describes the fields."""

    as_of: AsOf = None
    running: bool = False
    what_if: bool = False
    horizon: str | timedelta | None = None
    explain: bool = False
    since: AsOf = None
    show: Sequence[str] = ()
    everything: bool = False
    sort: str = DEFAULT_ORDER
    only: str | None = None


def predict(
    model: str | os.PathLike[str],
    source: Any,
    output: str | os.PathLike[str] | None = None,
    log_options: LogOptions | None = None,
    progress: bool = False,
    *,
    rules: Rules | str | os.PathLike[str] | None = None,
    allow_unseen_activities: bool = False,
    device: DeviceLike = None,
    **options: Any,
) -> Predictions:
    """Predict the continuation of each case in a log.

    Args:
        model: A model directory or a repository id.
        source: A path, a table with a row per event, or a loaded log.
        output: An .xlsx, .csv or .html file for the worklist, or a .json file for the full result.
        log_options: How to read `source`. The model's stored options are the defaults.
        progress: Whether to show a progress bar.
        rules: Rules or a rule file, to replace those of the model.
        allow_unseen_activities: Whether `rules` may name an activity that the model does not know.
        device: Where the model runs, such as "cpu" or "cuda:1". By default, this process's accelerator if there is one.
        **options: The fields of `DecodingOptions`, and these.
            `as_of`: The cutoff time, "now" or "last-event". By default, the log's latest time.
            `running`: Whether every case is known to be running.
            `what_if`: Whether to add the risk and the finish time after each likely next activity.
            `horizon`: The duration for `horizon_risk` and the workload. By default, "7d".
            `explain`: Whether to add `risk_factors`.
            `since`: An earlier cutoff time, against which to mark each case's `change`.
            `show`: Attributes to add to the worklist as columns.
            `everything`: Whether the worklist also has the cases that have ended.
            `sort`: The worklist's order, one of `ORDERS`.
            `only`: Restricts the worklist to the cases that pass one of `FILTERS`.

    Returns:
        What `hf-ltl predict --json` prints. It is empty on every process but the main one.

    Raises:
        InputError: If an input cannot be read, or `output` cannot be written.
    """
    if output is not None:
        output = expand_path(output)
        suffix = output.suffix.lower()
        if suffix not in (*Worklist.SUFFIXES, ".json"):
            raise InputError(f"{format_option('output')} must end in .xlsx, .csv, .html or .json, not {output.name}")
        check_outputs({"output": [output]}, log=source, rules=rules, model=model)
        check_output_file("output", output)
    if isinstance(rules, str | os.PathLike):
        rules = Rules.load(expand_path(rules))
    device = select_device(device)
    predictor = create_predictor(LTLModel.from_pretrained(model).to(device), rules, allow_unseen_activities)
    predict_options, decoding_options = split_options(predictor, options)
    reads_attributes = predictor.reads_attributes or bool(predict_options.show)
    log = read_log_for_model(source, log_options, predictor.model.manifest, reads_attributes)
    result = predict_log(predictor, log, predict_options, decoding_options, progress)
    if result and output is not None and suffix == ".json":
        write_text(Path(output), json.dumps(result, ensure_ascii=False) + "\n")
    elif result and output is not None:
        result.worklist.save(output)
    return result


def create_predictor(model: LTLModel, rules: Rules | None, allow_unseen_activities: bool) -> Predictor:
    """Return a predictor under the model's rules, or under `rules` once they are validated for it."""
    predictor = Predictor(model, rules)
    if rules is not None:
        rules.validate(predictor.vocabulary.activities, allow_unseen_activities)
    return predictor


def split_options(predictor: Predictor, options: dict[str, Any]) -> tuple[PredictOptions, DecodingOptions]:
    """Validate the `options` of `predict`, and separate those for decoding."""
    names = [field.name for field in fields(PredictOptions)]
    predict_options = PredictOptions(**{name: value for name, value in options.items() if name in names})
    parse_horizon(predict_options.horizon)
    check_view(predict_options.sort, predict_options.only)
    if predict_options.only == "changed" and predict_options.since is None:
        raise InputError(f"{format_option('only', 'changed')} needs {format_option('since')}")
    decoding = {name: value for name, value in options.items() if name not in names}
    return predict_options, predictor.default_options.override(names, **decoding)


def predict_log(
    predictor: Predictor, log: EventLog, options: PredictOptions, decoding: DecodingOptions, progress: bool = False
) -> Predictions:
    """Do the work of `predict` with a loaded model and a loaded log."""
    manifest = predictor.model.manifest
    has_times = predictor.feature_extractor.time_encoder is not None
    snapshot = create_snapshot(log, options.as_of or (None if has_times else LAST_EVENT))
    earlier_snapshot = None if options.since is None else create_earlier_snapshot(snapshot, options.since)
    get_extra_columns(log, options.show)  # refuses an unknown column before decoding starts
    horizon = parse_horizon(options.horizon)
    context = predictor.create_context(snapshot.log, snapshot.cutoff_time, options.running, horizon)
    warnings = [*check_log(context), *iter_cutoff_warnings(snapshot, manifest, predictor.feature_extractor)]
    for warning in warnings:
        logger.warning(warning)

    def predict_shard(requests: Sequence[Any], is_main_process: bool) -> list[dict[str, Any]]:
        shard = predictor.predict_requests(context, requests, decoding, options.what_if, progress and is_main_process)
        if options.explain:
            add_risk_factors(predictor, context, [request.case_index for request in requests], shard, decoding)
        return shard

    predictions = map_across_processes(predictor.decoder.create_requests(context, decoding), predict_shard)
    if predictions is None:
        return Predictions()
    moments = [prediction.pop(WORKLOAD_KEY) for prediction in predictions if WORKLOAD_KEY in prediction]
    for index, case_id in enumerate(snapshot.log.case_ids):  # in place, to avoid a second copy in memory
        predictions[index] = {"case_id": case_id, **predictions[index]}
    if earlier_snapshot:
        add_changes(predictor, earlier_snapshot, options.running, predictions, decoding)
    has_workload = has_times and predictor.has_forecast and snapshot.cutoff_time is not None
    workload = summarize_workload(context, moments) if has_workload else None
    result = Predictions(as_of=snapshot.as_of, predictions=predictions, workload=workload)
    if warnings:
        result["warnings"] = warnings
    if options.explain:
        running_predictions = (prediction for prediction in predictions if prediction["running_probability"] > 0.5)
        result["risk_factors"] = rank_risk_factors(prediction["risk_factors"] for prediction in running_predictions)
    if baseline_warning := _describe_unbeaten_baselines(manifest, predictor.rules):
        result["baseline_warning"] = baseline_warning
    result.worklist = Worklist(
        snapshot.log,
        predictions,
        predictor.rules.names,
        snapshot.as_of,
        options.show,
        options.everything,
        sort=options.sort,
        only=options.only,
        rule_texts={rule.label: rule.text_without_label for rule in predictor.rules.members if rule.label},
        horizon_seconds=horizon // SECOND if has_times and log.times is not None else None,
        workload=workload,
        factor_ranking=result.get("risk_factors", ()),
    )
    return result


def _describe_unbeaten_baselines(manifest: Manifest, rules: Rules) -> str | None:
    """Name the forecasts whose stored verdict is `worse` or `unclear`. That of a replaced rule does not apply."""
    tested_texts = set(manifest.rules)
    subjects = {None: "the remaining time"} | {
        rule.name: f"the risk of {rule.name}" for rule in rules.members if rule.text in tested_texts
    }
    rows = [
        row
        for row in list_verdicts(manifest.get_forecast_results())
        if row.verdict in ("worse", "unclear") and row.rule in subjects and row.loss != "0.0000"
    ]
    if not rows:
        return None
    rows.sort(key=lambda row: row.verdict != "worse")
    parts = [f"{subjects[row.rule]} ({row.verdict})" for row in rows[:_MAX_NAMED_FORECASTS]]
    if len(rows) > len(parts):
        parts.append("and others")
    return f"When it was tested, this model did not beat the baseline on {'; '.join(parts)}."
