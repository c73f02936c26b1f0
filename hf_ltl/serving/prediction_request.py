"""The body of `POST /predict`: its schema, its limits and its answer."""

from dataclasses import fields, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hf_ltl.decoding.predictor import Predictor
from hf_ltl.errors import InputError, suggest_names
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import LogOptions
from hf_ltl.logs.snapshot import NOW
from hf_ltl.storage.reading import read_log_for_model
from hf_ltl.workflows.predict import create_predictor, predict_log, split_options

MAX_EVENTS = 10_000
MAX_COLUMNS = 200
MAX_RULES = 100
MAX_SAMPLES_PER_CASE = 1024
MAX_SAMPLES_PER_REQUEST = 131_072
MAX_SUFFIX_EVENTS = 1000

_PATH_OPTIONS = ("model", "source", "log", "output")


class _RequestBody(BaseModel):
    """The events, and the options of `predict`. An option that is absent or null has its default."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    events: list[dict[str, Any]] = Field(min_length=1, max_length=MAX_EVENTS)
    rules: list[str] | None = Field(None, max_length=MAX_RULES)
    allow_unseen_activities: bool | None = None

    as_of: str | None = None
    since: str | None = None
    horizon: str | None = None
    running: bool | None = None
    what_if: bool | None = None
    explain: bool | None = None
    everything: bool | None = None
    show: list[str] | None = None
    sort: str | None = None
    only: str | None = None

    decoding: str | None = None
    enforce: bool | None = None
    max_events: int | None = Field(None, le=MAX_SUFFIX_EVENTS)
    num_samples: int | None = Field(None, le=MAX_SAMPLES_PER_CASE)
    num_beams: int | None = Field(None, le=MAX_SAMPLES_PER_CASE)
    num_alternatives: int | None = None
    temperature: float | None = None
    seed: int | None = None

    case: str | None = None
    activity: str | list[str] | None = None
    timestamp: str | None = None
    date_format: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    lifecycle: str | None = None
    order: str | None = None
    end_activities: list[str] | None = None
    reader_version: int | None = None


def handle_prediction_request(predictor: Predictor, log_options: LogOptions | None, body: bytes) -> dict[str, Any]:
    """Predict the cases in a request.

    Args:
        predictor: The server's model and rules.
        log_options: The server's defaults for reading events.
        body: A JSON object with `events` and any option of `predict`. Without `as_of`, the cutoff time is now.

    Returns:
        What `hf-ltl predict --json` prints.

    Raises:
        InputError: If the body is invalid or exceeds a limit.
    """
    request = _parse_body(body)
    options = request.model_dump(exclude={"events", "rules", "allow_unseen_activities"}, exclude_none=True)
    given_log_options = {field.name: options.pop(field.name) for field in fields(LogOptions) if field.name in options}
    if request.rules is not None:
        predictor = create_predictor(predictor.model, Rules(request.rules), bool(request.allow_unseen_activities))
    predict_options, decoding = split_options(predictor, options)
    _check_events(request.events)
    log = read_log_for_model(
        request.events,
        replace(log_options or LogOptions(), **given_log_options),
        predictor.model.manifest,
        predictor.reads_attributes or bool(predict_options.show),
    )
    sample_count = len(log) * max(decoding.num_samples, decoding.num_beams)
    if sample_count > MAX_SAMPLES_PER_REQUEST:
        raise InputError(
            f"{len(log):,} cases need {sample_count:,} samples, and a request may have {MAX_SAMPLES_PER_REQUEST:,}. "
            "Send fewer cases, or lower num_samples"
        )
    if predict_options.as_of is None and log.times is not None and predictor.feature_extractor.time_encoder:
        predict_options = replace(predict_options, as_of=NOW)
    return predict_log(predictor, log, predict_options, decoding)


def _parse_body(body: bytes) -> _RequestBody:
    try:
        return _RequestBody.model_validate_json(body.removeprefix("\ufeff".encode()))
    except ValidationError as validation_error:
        error = validation_error.errors(include_url=False)[0]
    location = ".".join(map(str, error["loc"]))[:100] or "the body"
    if location in _PATH_OPTIONS or (location == "rules" and isinstance(error["input"], str)):
        raise InputError(f"{location}: a request cannot name a path. Send events, and rules as a list of rule texts")
    if error["type"] == "extra_forbidden":
        raise InputError(
            f"unknown option {location!r}; the nearest are {suggest_names(location, _RequestBody.model_fields)}"
        )
    raise InputError(f"{location}: {error['msg']}")


def _check_events(events: list[dict[str, Any]]) -> None:
    if (column_count := len(set().union(*events))) > MAX_COLUMNS:
        raise InputError(f"events: they have {column_count:,} different keys, and may have {MAX_COLUMNS}")
    for index, event in enumerate(events):
        for name, value in event.items():
            if isinstance(value, list | dict):
                raise InputError(f"events.{index}.{name:.60}: a value must be a string, a number, a Boolean or null")
