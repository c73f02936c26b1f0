"""The inputs of a prediction: requests, and the times, attributes and rule states of their prefixes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_ltl.decoding.opening_hours import OpeningHours
from hf_ltl.decoding.samples import Samples
from hf_ltl.decoding.values import ValueVocabulary
from hf_ltl.forecast.attributes import AttributeUse, get_attribute_uses, get_event_column
from hf_ltl.forecast.events import EventBatch
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.forecast.intercase import IntercaseProfile, QueueHistory
from hf_ltl.forecast.variability import summarize_values
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.monitor.obligations import Obligation, list_obligations
from hf_ltl.logic.rule_set import MonitorVerdicts
from hf_ltl.logic.rules import Rules
from hf_ltl.logic.syntax.conditions import get_attribute_references
from hf_ltl.logic.timed.prefixes import PrefixMonitors
from hf_ltl.logs.arrays import decode_dictionary, encode_dictionary, to_arrow, to_dictionary_array, to_string_array
from hf_ltl.logs.calendars import CalendarClock
from hf_ltl.logs.event_log import NO_TIME, EventLog, concatenate_ranges
from hf_ltl.logs.local_time import (
    DAY,
    SECOND,
    floor_to_local_days,
    format_iso_time,
    get_case_utc_offsets,
    get_time_zone,
    get_utc_offset,
    select_utc_offsets,
)
from hf_ltl.logs.snapshot import get_last_observation_times

type Trace = tuple[str, ...]


class DecodeRequest(NamedTuple):
    """A prefix to continue. Equal requests get equal results.

    Attributes:
        prefix: The activities so far.
        sample_key: Folded into the random key, so that cases with equal prefixes get independent samples.
        context: Required if the model or the rules read more than activities.
        case_index: The case's index in `context.log`.
        forced_activity: For a what-if forecast, the activity that occurs at the cutoff time.
    """

    prefix: Trace
    sample_key: str = ""
    context: PredictionContext | None = None
    case_index: int = 0
    forced_activity: str | None = None

    @property
    def required_context(self) -> PredictionContext:
        """`context`, which must not be None."""
        assert self.context
        return self.context


@dataclass(frozen=True, eq=False)
class PredictionContext:
    """The prefixes of one prediction call, with lazily computed features and rule states.

    Attributes:
        log: One prefix for each case.
        feature_extractor: The model's feature extractor.
        rules: The rules to enforce and to forecast.
        cutoff_time: The end of the observation. If None, each case is observed up to its last event.
        assume_running: Whether the caller states that no case has completed.
        intercase_profile: Given if the model uses inter-case features.
        horizon: The microseconds after the cutoff time for `horizon_risk` and the workload, or None to skip them.
        hazard_group_masks: `(num_cases, num_groups)`, false for the inputs that the hazard head must not read.
    """

    log: EventLog
    feature_extractor: EventFeatureExtractor
    rules: Rules
    cutoff_time: int | None = None
    assume_running: bool = False
    intercase_profile: IntercaseProfile | None = None
    horizon: int | None = None
    hazard_group_masks: NDArray[np.bool_] | None = None

    def create_variant(
        self, case_indices: NDArray, time_shifts: NDArray, group_masks: NDArray[np.bool_]
    ) -> PredictionContext:
        """Return a counterfactual context of some cases. It keeps their lost rules, and the other cases of this one.

        Args:
            case_indices: `(num_variants,)` the cases, with repetition.
            time_shifts: `(num_variants,)` what to add to each one's event times, in the model's seconds.
            group_masks: Its `hazard_group_masks`.
        """

        def shift(times: NDArray | None, shifts: NDArray) -> NDArray | None:
            if times is None:
                return None
            shifts = shifts * (times != NO_TIME)
            if operational_time := self.feature_extractor.operational_time:
                seconds = operational_time.to_operational(self._operational_clock, times) + shifts
                end_times = operational_time.from_operational(self._operational_clock, seconds)
                shifts = np.where(shifts, end_times - times / SECOND, 0)
            resolution = self.time_resolution_seconds
            return times + np.rint(shifts / resolution).astype(np.int64) * resolution * SECOND

        log = self.log.select(case_indices)
        log = replace(
            log,
            times=shift(log.times, time_shifts.repeat(log.lengths)),
            last_started=shift(log.last_started, time_shifts),
            metadata=replace(log.metadata, time_zone=get_time_zone(self.log)),
        )
        variant = replace(self, log=log, horizon=None, hazard_group_masks=group_masks)
        # Moving the past can change a verdict that was settled, which is no effect of the waiting time.
        is_settled = self.prefix_verdicts.due[case_indices] == NO_TIME
        is_lost = self.prefix_verdicts.lost[case_indices] | (variant.prefix_verdicts.lost & is_settled)
        vars(variant).update(
            intercase_obstacle=self.intercase_obstacle,
            queue_history=self.queue_history,
            time_resolution_seconds=self.time_resolution_seconds,
            prefix_verdicts=replace(variant.prefix_verdicts, lost=is_lost),
        )
        return variant

    @cached_property
    def events(self) -> EventBatch:
        """The encoded prefixes."""
        return self.feature_extractor.encode(self.log, self.cutoff_time)

    @cached_property
    def intercase_obstacle(self) -> str | None:
        """Why the forecast has no inter-case features, or None if it has them."""
        if self.intercase_profile is None:
            return "the model does not use them"
        if self.cutoff_time is None:
            return "the cases have no common cutoff time"
        if self.assume_running:
            return "the log lacks the completed cases"
        return self.intercase_profile.find_obstacle(self.events)

    @cached_property
    def queue_history(self) -> QueueHistory | None:
        """The source of the inter-case features, or None if there is an `intercase_obstacle`."""
        if self.intercase_profile is None or self.intercase_obstacle:
            return None
        return QueueHistory(self.events, self.intercase_profile.terminal_symbols)

    @cached_property
    def value_vocabularies(self) -> list[ValueVocabulary]:
        """A vocabulary for each attribute that is forecast."""
        uses = get_attribute_uses(self.rules.members)
        return [
            ValueVocabulary(
                attribute,
                get_event_column(self.log, attribute.name),
                uses.get(attribute.name, AttributeUse()).constants,
            )
            for attribute in self.feature_extractor.forecast_attributes
        ]

    @cached_property
    def pending_attributes(self) -> dict[str, NDArray[np.bool_]]:
        """For each attribute that the rules read and the model does not forecast: which cases may get it later."""
        sampled_attributes = {attribute.name for attribute in self.feature_extractor.forecast_attributes}
        is_pending = {}
        for name in self.rules.attributes:
            if name not in sampled_attributes:
                is_missing = summarize_values(self.monitored_log, name).value_counts == 0
                is_pending[name] = is_missing & (
                    (self.log.lengths == 0) | (name not in self.feature_extractor.optional_attributes)
                )
        return is_pending

    @cached_property
    def is_risk_unknown(self) -> NDArray[np.bool_]:
        """`(num_cases, num_rules)` whether a rule reads a pending attribute and is not permanently violated."""
        is_unknown = np.zeros((len(self.log), len(self.rules)), bool)
        for rule_index in self.rules.clause_indices:
            rule = self.rules.members[rule_index]
            scope_names = {attribute.name for attribute in get_attribute_references(rule.scope)}
            for name in self.pending_attributes.keys() & rule.attributes:
                is_relevant = name in scope_names or self.prefix_verdicts.applicable[:, rule_index]
                is_unknown[:, rule_index] |= self.pending_attributes[name] & is_relevant
        return is_unknown & ~self.prefix_verdicts.lost

    @cached_property
    def prefix_verdicts(self) -> MonitorVerdicts:
        """The runtime verdict of each rule on each prefix, at the cutoff time."""
        cutoff_times = None if self.cutoff_time is None else np.full(len(self.log), self.cutoff_time)
        return self.rules.compute_verdicts(self.monitored_log, cutoff_times)

    @cached_property
    def has_open_deadline(self) -> NDArray[np.bool_]:
        """`(num_cases,)` whether the case owes an event that is due after the cutoff time."""
        if self.cutoff_time is None or not self.rules.uses_times:
            return np.zeros(len(self.log), bool)
        verdicts = self.prefix_verdicts
        return ((verdicts.due >= self.cutoff_time) & ~verdicts.lost).any(axis=1)

    @cached_property
    def is_satisfied(self) -> NDArray[np.bool_]:
        """`(num_cases, num_rules)` the verdict on each prefix as a completed case."""
        return self.rules.verdicts(self.monitored_log)

    @cached_property
    def obligations(self) -> list[list[Obligation]]:
        """What each case still owes."""
        return list_obligations(self.rules, self.monitored_log, self.prefix_verdicts, self.feature_extractor.activities)

    @cached_property
    def monitors(self) -> PrefixMonitors:
        """The state of the rules with windows or conditions, with times as `append_suffixes` writes them."""
        no_events = np.zeros(0, np.int64)
        no_values = np.zeros((0, len(self.value_vocabularies)), np.int64)
        case_count = len(self.log)
        empty_suffixes = Samples(np.arange(case_count), np.zeros(case_count, np.int64), no_events, no_events, no_values)
        prefixes = LogIndex(self.append_suffixes(empty_suffixes))
        sampled_attributes = [attribute.name for attribute in self.feature_extractor.forecast_attributes]
        time_unit = self.time_resolution_seconds * SECOND
        return PrefixMonitors(
            self.rules, prefixes, self.cutoff_times, time_unit, self.prefix_verdicts.lost, sampled_attributes
        )

    @cached_property
    def monitored_log(self) -> EventLog:
        """The log with only the attributes that the rules read. Absent times and attributes become missing values."""
        log = self.log
        names = self.rules.attributes
        case_attributes = {name: log.case_attributes[name] for name in names if name in log.case_attributes}
        event_attributes = {
            name: get_event_column(log, name) for name in names if name in log.attributes or name not in case_attributes
        }
        times = np.full(len(log.activities), NO_TIME) if log.times is None else log.times
        metadata = replace(log.metadata, time_zone=get_time_zone(log)) if self.rules.uses_times else log.metadata
        return replace(
            log, times=times, attributes=event_attributes, case_attributes=case_attributes, metadata=metadata
        )

    @cached_property
    def opening_hours(self) -> OpeningHours | None:
        """The hours of the rules' calendars, or None if there is none or the log has no times."""
        if not self.rules.used_calendars or self.log.times is None:
            return None
        is_date_only = self.time_resolution_seconds > 1
        return OpeningHours(
            self.rules, self.feature_extractor, get_time_zone(self.log), self.cutoff_times, is_date_only
        )

    def to_elapsed_seconds(self, case_indices: NDArray, model_seconds: NDArray) -> NDArray:
        """Convert durations from the cases' cutoff times, if the model measures operational time. They broadcast."""
        if not (operational_time := self.feature_extractor.operational_time):
            return model_seconds
        return operational_time.to_elapsed(self._operational_clock, self.cutoff_times[case_indices], model_seconds)

    def to_calendar_times(self, samples: Samples) -> Samples:
        """Convert the times that the model has sampled to elapsed time, in the hours in which such events occur."""
        if self.feature_extractor.operational_time:
            case_indices = samples.case_indices.repeat(samples.lengths)
            seconds = self.to_elapsed_seconds(case_indices, samples.compute_elapsed_seconds())
            samples = samples.with_elapsed_seconds(np.rint(seconds).astype(np.int64))
        return self.opening_hours.move_unlikely_events(samples) if self.opening_hours else samples

    @cached_property
    def _operational_clock(self) -> CalendarClock:
        assert self.feature_extractor.operational_time
        return self.feature_extractor.operational_time.create_clock(self.log)

    @cached_property
    def time_resolution_seconds(self) -> int:
        """One day for a date-only log, and otherwise 1."""
        return DAY // SECOND if self.feature_extractor.uses_day_resolution(self.log) else 1

    @cached_property
    def utc_offset_minutes(self) -> NDArray[np.int64]:
        """`(num_cases,)` each case's UTC offset at its cutoff time."""
        if self.cutoff_time is None:
            return get_case_utc_offsets(self.log)
        return np.full(len(self.log), get_utc_offset(self.log, self.cutoff_time))

    @cached_property
    def cutoff_times(self) -> NDArray[np.int64]:
        """`(num_cases,)` each case's cutoff time, or `NO_TIME`. In a date-only log, the start of that local day."""
        last_times = get_last_observation_times(self.log)
        cutoff_times = np.where(last_times == NO_TIME, NO_TIME, np.maximum(last_times, self.cutoff_time or NO_TIME))
        if self.time_resolution_seconds == 1:
            return cutoff_times
        return floor_to_local_days(cutoff_times, self.utc_offset_minutes)

    @cached_property
    def has_time_after_cutoff(self) -> NDArray[np.bool_]:
        """`(num_cases,)` whether the case has a timestamp outlier after `cutoff_time`."""
        if self.cutoff_time is None:
            return np.zeros(len(self.log), bool)
        return get_last_observation_times(self.log) > self.cutoff_time

    def format_timestamps(self, case_index: int, elapsed_seconds: Sequence[int]) -> list[str]:
        """Return ISO 8601 timestamps for events that occur `elapsed_seconds` after a case's cutoff time."""
        times = self.cutoff_times[case_index] + np.array(elapsed_seconds, np.int64) * SECOND
        if self.time_resolution_seconds > 1:
            times -= select_utc_offsets(self.log, times, self.utc_offset_minutes[case_index]) * 60 * SECOND
        return self.format_times(case_index, times.clip(self.cutoff_time or NO_TIME))

    def format_times(self, case_index: int, times: NDArray[np.int64]) -> list[str]:
        """Format `times` in ISO 8601: in the log's named zone, or else with the case's offset at its cutoff time."""
        utc_offsets = select_utc_offsets(self.log, times, np.full(len(times), self.utc_offset_minutes[case_index]))
        return list(map(format_iso_time, times.tolist(), utc_offsets.tolist(), strict=True))

    def append_suffixes(self, samples: Samples) -> EventLog:
        """Build the complete cases on which the rules are evaluated.

        Args:
            samples: Suffixes of this context's cases.

        Returns:
            One case for each sample: its prefix from `monitored_log`, and then the suffix.
        """
        log = self.monitored_log
        assert log.times is not None
        prefix_lengths = self.log.lengths[samples.case_indices]
        case_offsets = np.r_[0, (prefix_lengths + samples.lengths).cumsum()]
        prefix_events = concatenate_ranges(log.case_offsets[samples.case_indices], prefix_lengths)
        output_indices = np.r_[
            concatenate_ranges(case_offsets[:-1], prefix_lengths),
            concatenate_ranges(case_offsets[:-1] + prefix_lengths, samples.lengths),
        ]

        def merge_columns(prefix_column: NDArray, suffix_column: NDArray | int) -> NDArray:
            column = np.empty(len(output_indices), np.int64)
            column[output_indices] = np.r_[prefix_column, np.broadcast_to(suffix_column, len(samples.symbols))]
            return column

        prefix_times = log.times[prefix_events]
        if self.time_resolution_seconds > 1 and log.utc_offset_minutes is not None:
            prefix_times = floor_to_local_days(prefix_times, log.utc_offset_minutes[prefix_events])
        cutoff_times = np.repeat(self.cutoff_times[samples.case_indices], samples.lengths)
        suffix_times = np.where(
            cutoff_times == NO_TIME, NO_TIME, cutoff_times + samples.compute_elapsed_seconds() * SECOND
        )

        attributes = {
            name: decode_dictionary(column, merge_columns(prefix_events, -1)) for name, column in log.attributes.items()
        }
        for vocabulary, suffix_value_ids in zip(self.value_vocabularies, samples.value_ids.T, strict=True):
            if vocabulary.attribute.name in self.rules.attributes:
                value_ids = merge_columns(vocabulary.event_value_ids[prefix_events], suffix_value_ids)
                attributes[vocabulary.attribute.name] = vocabulary.decode_to_arrow(value_ids)

        activity_names, symbols = self._encoded_activities
        case_indices = to_arrow(samples.case_indices)
        return EventLog(
            log.ids.take(case_indices),
            case_offsets,
            to_dictionary_array(activity_names, merge_columns(symbols[prefix_events], samples.symbols)),
            merge_columns(prefix_times, suffix_times),
            attributes=attributes,
            case_attributes={name: column.take(case_indices) for name, column in log.case_attributes.items()},
            metadata=log.metadata,
        )

    @cached_property
    def _encoded_activities(self) -> tuple[pa.Array, NDArray]:
        """The model's activities followed by the log's other ones, and each event's index among them."""
        dictionary, activity_indices = encode_dictionary(self.log.activities)
        log_activities = dictionary.to_pylist()
        names = list(dict.fromkeys([*self.feature_extractor.activities, *log_activities]))
        symbol_by_name = {name: symbol for symbol, name in enumerate(names)}
        symbols = np.array([symbol_by_name[name] for name in log_activities], np.int64)
        return to_string_array(names), symbols[activity_indices]
