"""The prediction for a case: its completion posterior, a compliant suffix, and the unconstrained forecast."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.comparisons import rank_steps
from hf_ltl.decoding.context import DecodeRequest, PredictionContext
from hf_ltl.decoding.decoder import DecodeResult, DecodeTask, RequestBatch, sort_unique_requests
from hf_ltl.decoding.options import DEFAULT_HORIZON, DecodingOptions
from hf_ltl.decoding.risk import (
    QUANTILES,
    CaseStatus,
    RiskForecast,
    create_forecast_task,
    estimate_risk,
    marginalize_over_completion,
)
from hf_ltl.decoding.step_model import CausalLMStepModel
from hf_ltl.decoding.timed import TimedDecoder
from hf_ltl.decoding.tree import Hypotheses
from hf_ltl.decoding.validation import check_rules
from hf_ltl.logic.rules import Rules
from hf_ltl.logic.syntax.calendar_parser import is_calendar_line
from hf_ltl.logs import EventLog
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.modeling import LTLModel

logger = logging.getLogger(__name__)

MAX_PREFILL_EVENTS = 16_384  # In one forward pass over prefixes that are not decoded further.
_MAX_PREFILL_LOGITS = 2**18
_MIN_RUNNING_PROBABILITY = 1e-3  # Below this, a case counts as completed.

# Limits on the entries of the prediction keys `next_activities`, `risk` and `likely_next`.
_MIN_NEXT_ACTIVITY_PROBABILITY = 1e-4
_MIN_REPORTED_RISK = 5e-7
_MIN_LIKELY_NEXT_PROBABILITY = 0.05
_MAX_LIKELY_NEXT_COUNT = 5

_TIME_AFTER_CUTOFF_MESSAGE = (
    "a timestamp is after the cutoff time. If it is mistyped, the order of events and the verdicts may be wrong"
)
NO_FORECAST_MESSAGE = (
    "this model was trained with a logic loss and has no forecasting head, so only lost rules are known. Train it again"
)

WORKLOAD_KEY = "workload_moments"
"""Holds the `WorkloadMoments` of a running case in a prediction of `predict_requests`, until the caller removes it."""

type Prediction = dict[str, Any]


class Predictor:
    """Makes the predictions that `SuffixPipeline` and the workflows return. It is not thread-safe.

    Args:
        model: The model, with or without a forecaster.
        rules: The rules to enforce and to forecast. Defaults to those in its manifest.

    Raises:
        RuleError: If the rules read future times or values that the model cannot sample.
    """

    def __init__(self, model: LTLModel, rules: Rules | None = None) -> None:
        manifest = model.manifest
        self.rules = Rules(manifest.rules) if rules is None else rules
        self.model = model
        self.default_options = DecodingOptions(**manifest.decoding)
        max_length = manifest.longest_trace or model.tokenizer.model_max_length - 2
        mean_length = manifest.training.get("mean_length", max_length)
        self.step_model = CausalLMStepModel(model, max_length, mean_length)
        self.vocabulary = self.step_model.vocabulary
        self.decoder = TimedDecoder(self.step_model, self.rules, max_length)
        self.feature_extractor = self.decoder.feature_extractor
        forecaster = self.decoder.forecaster
        self.has_forecast = manifest.training.get("logic_start") is None or bool(
            forecaster and forecaster.activity_head
        )
        check_rules(self.rules, self.feature_extractor)
        if self.rules.used_calendars and not any(map(is_calendar_line, manifest.rules)):
            logger.warning(
                "This model was trained without a calendar, so its risks are rough near weekends and holidays. "
                "Train with these rules to have it measure durations in open time"
            )

    @property
    def reads_attributes(self) -> bool:
        """Whether the model or the rules read any attribute."""
        return bool(self.feature_extractor.attributes or self.rules.attributes)

    def create_context(
        self,
        log: EventLog,
        cutoff_time: int | None = None,
        assume_running: bool = False,
        horizon: int | None = DEFAULT_HORIZON,
    ) -> PredictionContext:
        """Return a `PredictionContext` with this model's feature extractor and rules."""
        head = self.decoder.hazard_head
        profile = head.settings.intercase_profile if head and head.settings.uses_intercase_features else None
        return PredictionContext(log, self.feature_extractor, self.rules, cutoff_time, assume_running, profile, horizon)

    def predict(
        self, context: PredictionContext, options: DecodingOptions, what_if: bool = False, progress: bool = False
    ) -> list[Prediction]:
        """Call `predict_requests` with a request for each case of `context`."""
        requests = self.decoder.create_requests(context, options)
        predictions = self.predict_requests(context, requests, options, what_if, progress)
        for prediction in predictions:
            prediction.pop(WORKLOAD_KEY, None)
        return predictions

    def predict_requests(
        self,
        context: PredictionContext,
        requests: Sequence[DecodeRequest],
        options: DecodingOptions,
        what_if: bool,
        progress: bool,
    ) -> list[Prediction]:
        """Predict the requested cases.

        Args:
            context: The context of all requests.
            requests: From `decoder.create_requests`, or a subset of those.
            options: The decoding configuration.
            what_if: Whether to add a forecast conditioned on each likely next activity.
            progress: Whether to show a progress bar.

        Returns:
            A dictionary for each request, which is JSON-serializable but for `WORKLOAD_KEY`. No two share a mutable
            object.
        """
        if context.intercase_profile and context.intercase_obstacle and context.log.times is not None:
            logger.info("The forecast uses no inter-case features, as %s", context.intercase_obstacle)
        elif context.queue_history:
            logger.info("The forecast uses inter-case features, from the other cases of this log")
        with self.step_model.cache_prefill():
            predictions = self._predict_unique_requests(context, requests, options, progress)
        if what_if:
            self._add_what_if(predictions, options)
        unused = dict(predictions)  # A duplicate request gets a copy.
        return [unused.pop(request) if request in unused else deepcopy(predictions[request]) for request in requests]

    def _predict_unique_requests(
        self, context: PredictionContext, requests: Sequence[DecodeRequest], options: DecodingOptions, progress: bool
    ) -> dict[DecodeRequest, Prediction]:
        statuses = self.estimate_statuses(requests)
        predictions = {
            request: self._build_completed_prediction(request, status, context.is_satisfied[request.case_index])
            for request, status in statuses.items()
            if status.has_ended
        }
        running_requests = [request for request in statuses if request not in predictions]
        predict_batch = partial(self._predict_batch, statuses=statuses, options=options)
        option_sets = [options, *self.list_forecast_options(options)]
        for batch, results in self.decoder.map_batches(predict_batch, running_requests, option_sets, progress):
            predictions.update(zip(batch, results, strict=True))
        return predictions

    def _predict_batch(
        self, batch: RequestBatch, statuses: dict[DecodeRequest, CaseStatus], options: DecodingOptions
    ) -> list[Prediction]:
        [batch_hypotheses], forecast = self.forecast_batch(batch, statuses, options, [DecodeTask(batch, options)])
        results = self.decoder.select_results(batch, batch_hypotheses, options, sample_features=True)
        if not self.rules.is_control_flow:
            is_violated = np.array([decode_result.is_violated for decode_result in results.values()])
        else:
            traces = [request.prefix + decode_result.suffix for request, decode_result in results.items()]
            is_violated = ~self.rules.verdicts(traces)
        predictions = []
        for index, request in enumerate(batch):
            decode_result = results[request]._replace(is_violated=is_violated[index])
            predictions.append(
                self._build_suffix_fields(request, decode_result, batch_hypotheses[index], options)
                | self._build_forecast_fields(request, statuses[request], forecast.select(index))
            )
        return predictions

    def estimate_statuses(self, requests: Sequence[DecodeRequest]) -> dict[DecodeRequest, CaseStatus]:
        """Estimate which cases have completed, without sampling: in a typical export, most clearly have.

        Args:
            requests: The prefixes, which share one context.

        Returns:
            The status of each distinct request.
        """
        statuses: dict[DecodeRequest, CaseStatus] = {}
        num_choices = len(self.vocabulary.activities) + 1
        pending_requests = sort_unique_requests(requests)
        while pending_requests:
            sequence_length = len(pending_requests[-1].prefix) + 1
            batch_size = min(MAX_PREFILL_EVENTS // sequence_length, _MAX_PREFILL_LOGITS // num_choices) + 1
            batch_requests = pending_requests[-batch_size:]
            del pending_requests[-batch_size:]
            batch, [rows] = self.decoder.prefill([batch_requests])
            running_probabilities = batch.running_probabilities[rows]
            context = batch_requests[0].required_context
            models_censoring = self.feature_extractor.time_encoder is not None and context.cutoff_time is not None
            has_times = context.cutoff_times[[request.case_index for request in batch_requests]] != NO_TIME
            has_ended = models_censoring & has_times & (running_probabilities < _MIN_RUNNING_PROBABILITY)
            next_probs = np.exp(batch.get_log_probs(True).numpy(force=True)[rows])  # From the forecasting head.
            for row, request in enumerate(batch_requests):
                statuses[request] = CaseStatus(
                    float(running_probabilities[row]),
                    float(batch.continuation_probabilities[rows[row]]),
                    bool(batch.is_stalled[rows[row]]),
                    bool(has_ended[row]),
                    None if has_ended[row] else next_probs[row, :-1].copy(),
                )
        return statuses

    def list_forecast_options(self, options: DecodingOptions) -> list[DecodingOptions]:
        """Return the configuration of the forecast's samples, or nothing if there is no risk or time to forecast."""
        has_samples = self._forecasts_risk or self.feature_extractor.time_encoder is not None
        return [options.for_samples] if has_samples else []

    @property
    def _forecasts_risk(self) -> bool:
        return len(self.rules) > 0 and self.has_forecast

    def forecast_batch(
        self,
        batch: RequestBatch,
        statuses: dict[DecodeRequest, CaseStatus],
        options: DecodingOptions,
        other_tasks: Sequence[DecodeTask] = (),
    ) -> tuple[list[list[Hypotheses]], RiskForecast]:
        """Forecast a batch, and run `other_tasks` in the same forward passes.

        Args:
            batch: Distinct requests.
            statuses: From `estimate_statuses`.
            options: As for `create_forecast_task`.
            other_tasks: Tasks for the same prefixes.

        Returns:
            The hypotheses, indexed by task and then by request, and the forecast from `marginalize_over_completion`.
        """
        request_by_case = {request.case_index: request._replace(sample_key="") for request in batch}
        forecast_task = create_forecast_task(self.decoder, tuple(request_by_case.values()), options)
        if forecast_task.feature_sampler or self._forecasts_risk:
            *hypotheses_by_task, forecast_hypotheses = self.decoder.generate_hypotheses([*other_tasks, forecast_task])
            row_by_case = {case_index: row for row, case_index in enumerate(request_by_case)}
            rows = [row_by_case[request.case_index] for request in batch]
            forecast = estimate_risk(self.decoder, forecast_task, forecast_hypotheses).select(rows)
        else:
            hypotheses_by_task = self.decoder.generate_hypotheses(other_tasks) if other_tasks else []
            forecast = RiskForecast.create_empty(self.decoder, len(batch))
        case_indices = np.array([request.case_index for request in batch])
        batch_statuses = [statuses[request] for request in batch]
        context = batch[0].required_context
        return hypotheses_by_task, marginalize_over_completion(context, case_indices, batch_statuses, forecast)

    def _build_completed_prediction(
        self, request: DecodeRequest, status: CaseStatus, is_satisfied: NDArray
    ) -> Prediction:
        violated_rules = self._get_rule_names(~is_satisfied)
        return {
            "suffix": [],
            "compliant": not violated_rules,
            "broken_rules": violated_rules,
            "alternatives": [{"suffix": [], "probability": 1.0}],
            "next_activities": {},
            "end_probability": 1.0,
            "warnings": self._collect_input_warnings(request),
            "suffix_timestamps": [],
            "suffix_attributes": [],
            "suffix_truncated": False,
            "running_probability": round(status.running_probability, 6),
            "stalled": False,
            "likely_next": [{"activity": None, "probability": 1.0}],
            "remaining_seconds": dict.fromkeys(QUANTILES, 0),
            "risk": dict.fromkeys(violated_rules, 1.0),
            "overall_risk": 0.0,
            "horizon_risk": 0.0,
            "lost_rules": list(violated_rules),
            "due": {},
            "pending": [],
            "uses_intercase_features": False,
        }

    def _build_suffix_fields(
        self, request: DecodeRequest, decode_result: DecodeResult, hypotheses: Hypotheses, options: DecodingOptions
    ) -> Prediction:
        """Return the prediction keys that come from the constraint-trained LM head."""
        context = request.required_context
        timestamps = None
        if self.feature_extractor.time_encoder is not None and context.cutoff_times[request.case_index] != NO_TIME:
            timestamps = context.format_timestamps(
                request.case_index, decode_result.inter_event_times.cumsum().tolist()
            )
        suffix_attributes: list[dict[str, Any]] = [{} for _ in decode_result.suffix]
        for vocabulary, value_ids in zip(context.value_vocabularies, decode_result.value_ids.T, strict=True):
            for event_attributes, value in zip(suffix_attributes, vocabulary.decode_to_list(value_ids), strict=True):
                event_attributes[vocabulary.attribute.name] = value
        top_suffixes = hypotheses.encoded_suffixes[: options.num_alternatives]
        alternatives = [
            {"suffix": list(self.decoder.decode_suffix(suffix)), "probability": float(f"{np.exp(log_prob):.4g}")}
            for suffix, log_prob in zip(top_suffixes, hypotheses.log_probs, strict=False)
        ]
        next_activities = _rank_probabilities(
            self.vocabulary.activities, hypotheses.next_probs[:-1], _MIN_NEXT_ACTIVITY_PROBABILITY
        )
        return {
            "suffix": list(decode_result.suffix),
            "compliant": not decode_result.is_violated.any(),
            "broken_rules": self._get_rule_names(decode_result.is_violated),
            "alternatives": alternatives,
            "next_activities": next_activities,
            "end_probability": round(float(hypotheses.next_probs[-1]), 6),
            "warnings": self._collect_warnings(request, decode_result, options),
            "suffix_timestamps": timestamps,
            "suffix_attributes": suffix_attributes,
            "suffix_truncated": len(decode_result.suffix) == self.decoder.get_max_events(options),
        }

    def _build_forecast_fields(
        self, request: DecodeRequest, status: CaseStatus, risk_forecast: RiskForecast
    ) -> Prediction:
        """Return the prediction keys that come from the unconstrained forecast."""
        context = request.required_context
        rule_names = self.rules.names
        is_permanently_violated = context.prefix_verdicts.lost[request.case_index]
        risks = risk_forecast.risks if self.has_forecast else is_permanently_violated.astype(float)
        is_risk_known = self._is_overall_risk_known(request)
        unknown_risks = dict.fromkeys(self._get_rule_names(context.is_risk_unknown[request.case_index]))
        due_times = context.prefix_verdicts.due[request.case_index]
        due_texts = context.format_times(request.case_index, due_times[due_times != NO_TIME])
        deadlines: dict[str, str | None] = dict(zip(self._get_rule_names(due_times != NO_TIME), due_texts, strict=True))
        deadlines |= dict.fromkeys(self._get_rule_names(context.prefix_verdicts.paused[request.case_index]))
        return {
            "running_probability": round(status.running_probability, 6),
            "stalled": status.is_stalled,
            "likely_next": _select_likely_next(self.vocabulary.activities, status, risk_forecast.next_activity_factors),
            "remaining_seconds": _to_quantile_dict(risk_forecast.remaining_seconds),
            "risk": _rank_probabilities(rule_names, risks, _MIN_REPORTED_RISK) | unknown_risks,
            "overall_risk": round(float(risk_forecast.overall_risks), 6) if is_risk_known else None,
            "horizon_risk": round(float(risk_forecast.horizon_risks), 6) if is_risk_known else None,
            "lost_rules": self._get_rule_names(is_permanently_violated),
            "due": deadlines if context.cutoff_times[request.case_index] != NO_TIME else None,
            "pending": [
                {"rule": rule_names[index], "activities": list(activities), "due": deadlines.get(rule_names[index])}
                for index, activities in context.obligations[request.case_index]
            ],
            "uses_intercase_features": context.intercase_obstacle is None,
        } | ({WORKLOAD_KEY: risk_forecast.workload} if risk_forecast.workload else {})

    def _add_what_if(self, predictions: dict[DecodeRequest, Prediction], options: DecodingOptions) -> None:
        entries_by_request: dict[DecodeRequest, list[dict[str, Any]]] = {}
        for request, prediction in predictions.items():
            prediction["what_if"] = [
                dict(entry) for entry in prediction["likely_next"] if entry["activity"] is not None
            ]
            for entry in prediction["what_if"]:
                forced_request = request._replace(sample_key="", forced_activity=entry["activity"])
                entries_by_request.setdefault(forced_request, []).append(entry)

        def estimate_forced_risks(batch: RequestBatch) -> RiskForecast:
            task = create_forecast_task(self.decoder, batch, options)
            [batch_hypotheses] = self.decoder.generate_hypotheses([task])
            return estimate_risk(self.decoder, task, batch_hypotheses)

        for batch, forecast in self.decoder.map_batches(
            estimate_forced_risks, list(entries_by_request), [options.for_samples]
        ):
            risks = forecast.overall_risks.round(6).tolist()
            for request, risk, seconds in zip(batch, risks, forecast.remaining_seconds, strict=True):
                for entry in entries_by_request[request]:
                    entry["overall_risk"] = risk if self._is_overall_risk_known(request) else None
                    entry["remaining_seconds"] = _to_quantile_dict(seconds)
        for prediction in predictions.values():
            rank_steps(prediction["what_if"], options.num_samples)

    def _get_rule_names(self, rule_mask: NDArray[np.bool_]) -> list[str]:
        return [self.rules.names[index] for index in np.flatnonzero(rule_mask)]

    def _is_overall_risk_known(self, request: DecodeRequest) -> bool:
        return self.has_forecast and not request.required_context.is_risk_unknown[request.case_index].any()

    def _collect_input_warnings(self, request: DecodeRequest) -> list[str]:
        unknown_activities = self.vocabulary.find_unknown_activities(request.prefix)
        warnings = [f"the model never saw the activity {name!r}" for name in unknown_activities]
        if request.required_context.has_time_after_cutoff[request.case_index]:
            warnings.append(_TIME_AFTER_CUTOFF_MESSAGE)
        return warnings

    def _collect_warnings(
        self, request: DecodeRequest, decode_result: DecodeResult, options: DecodingOptions
    ) -> list[str]:
        context = request.required_context
        max_events = self.decoder.get_max_events(options)
        warnings = self._collect_input_warnings(request)
        if len(request.prefix) > self.decoder.longest_trace:
            warnings.append(f"the prefix is longer than any training case ({self.decoder.longest_trace} events)")
        if len(decode_result.suffix) == max_events:
            warnings.append(f"the suffix reached the limit on its length ({max_events}), and had to end")
        if self.rules.uses_times and context.cutoff_times[request.case_index] == NO_TIME:
            warnings.append("the case has no times, so no deadline is checked for it")
        if context.is_risk_unknown[request.case_index].any():
            warnings += [
                f"{name!r} has no value yet and this model cannot forecast it, so the risk to its rules is unknown"
                for name, is_pending in context.pending_attributes.items()
                if is_pending[request.case_index]
            ]
        is_newly_violated = decode_result.is_violated & ~context.prefix_verdicts.lost[request.case_index]
        for rule_index in np.flatnonzero(is_newly_violated & options.enforce):
            name = self.rules.names[rule_index]
            if self.decoder.is_guaranteed[rule_index]:
                warnings.append(
                    f"no suffix of up to {max_events} events satisfies {name} together with the earlier rules"
                )
            else:
                warnings.append(f"no sample was found that satisfies {name}")
        if len(self.rules) and not self.has_forecast:
            warnings.append(NO_FORECAST_MESSAGE)
        return warnings


def _select_likely_next(activities: Sequence[str], status: CaseStatus, factors: NDArray) -> list[dict[str, Any]]:
    """Return the value of the prediction key `likely_next`, which always includes the most probable choice."""
    weights = factors * status.next_probabilities
    probabilities = np.append(status.running_probability * weights / weights.sum(), 1 - status.running_probability)
    threshold = min(_MIN_LIKELY_NEXT_PROBABILITY, 0.999 * probabilities.max())
    ranked_choices = _rank_probabilities([*activities, None], probabilities, threshold)
    entries = [{"activity": name, "probability": probability} for name, probability in ranked_choices.items()]
    return entries[:_MAX_LIKELY_NEXT_COUNT]


def _to_quantile_dict(seconds: NDArray) -> dict[str, int] | None:
    return None if np.isnan(seconds[0]) else dict(zip(QUANTILES, map(round, seconds.tolist()), strict=True))


def _rank_probabilities[Name](names: Sequence[Name], probabilities: NDArray, threshold: float) -> dict[Name, float]:
    """Return the probabilities above `threshold` by name, in descending order."""
    indices = np.flatnonzero(probabilities > threshold)
    indices = indices[np.argsort(-probabilities[indices], kind="stable")]
    return {names[index]: round(float(probabilities[index]), 6) for index in indices}
