"""Extraction of a model's input features from an event log."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hf_ltl.forecast.attributes import MISSING, AttributeEncoder, get_event_column
from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.forecast.events import DAY_SECONDS, EventBatch
from hf_ltl.forecast.operational_time import OperationalTime
from hf_ltl.forecast.time_features import TimeFeatureEncoder
from hf_ltl.forecast.variability import is_optional, needs_forecast
from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.calendars import Calendar
from hf_ltl.logs.event_log import NO_TIME, EventLog, get_earliest_times
from hf_ltl.logs.local_time import SECOND, get_case_utc_offsets, get_utc_offset, is_date_only
from hf_ltl.logs.snapshot import get_last_observation_times
from hf_ltl.logs.spaces import normalize_spaces


@dataclass(frozen=True, eq=False)
class EventFeatureExtractor:
    """Converts an `EventLog` to an `EventBatch`.

    Attributes:
        activities: The activities that the model knows, in order of symbol.
        attributes: The encoders of the attributes that the model reads.
        time_encoder: None if the model reads no times.
        changing_attributes: The training log's attributes that a rule can only read if they are forecast.
        optional_attributes: The training log's attributes that stay missing in a case whose first event lacks them.
        operational_time: If given, the times of an `EventBatch` are on this scale.
    """

    activities: Sequence[str]
    attributes: Sequence[AttributeEncoder] = ()
    time_encoder: TimeFeatureEncoder | None = None
    changing_attributes: Sequence[str] = ()
    optional_attributes: Sequence[str] = ()
    operational_time: OperationalTime | None = None

    @classmethod
    def fit(
        cls,
        log: EventLog,
        activities: Sequence[str],
        attributes: Sequence[AttributeEncoder],
        config: ForecasterConfig,
        calendar: Calendar | None = None,
    ) -> Self:
        """Fit the encoder of times, and note how the attributes vary.

        Args:
            log: The training log.
            activities: The activities that the model knows.
            attributes: The encoders from `select_attributes`.
            config: The sizes of the encodings.
            calendar: If the log's events follow it, the model measures operational time.

        Returns:
            The fitted extractor.

        Raises:
            InputError: If `log.check_durations` fails.
        """
        log.check_durations()
        unique_log = log.drop_repeated_cases()
        use_days = is_date_only(log)
        events = cls(activities).encode(log, use_days=use_days)
        has_times_of_day = log.times is not None and not use_days
        operational_time = OperationalTime.fit(log, calendar) if calendar and has_times_of_day else None
        operational_events = (
            cls(activities, operational_time=operational_time).encode(log) if operational_time else None
        )
        time_encoder = TimeFeatureEncoder.fit(events, len(activities), config, use_days, operational_events)
        changing = [name for name in sorted(log.attributes) if needs_forecast(unique_log, name)]
        optional = [name for name in sorted({*log.attributes, *log.case_attributes}) if is_optional(unique_log, name)]
        return cls(activities, attributes, time_encoder, changing, optional, operational_time)

    @property
    def forecast_attributes(self) -> list[AttributeEncoder]:
        """The encoders of the attributes whose future values are sampled."""
        return [attribute for attribute in self.attributes if attribute.is_forecast]

    @property
    def attribute_names(self) -> list[str]:
        """The names of the attributes that the model reads."""
        return [attribute.name for attribute in self.attributes]

    def find_symbols(self, names: Iterable[str]) -> list[int]:
        """Return the symbols of the activities among `names`, matched as rules match them."""
        normalized_names = set(map(normalize_spaces, names))
        return [symbol for symbol, name in enumerate(self.activities) if normalize_spaces(name) in normalized_names]

    def __bool__(self) -> bool:
        """Return whether there is any feature besides the activity."""
        return bool(self.time_encoder or self.attributes)

    def uses_day_resolution(self, log: EventLog) -> bool:
        """Return whether both the training log and `log` have dates without times of day."""
        return bool(self.time_encoder and self.time_encoder.is_date_only) and is_date_only(log)

    def encode(self, log: EventLog, cutoff_time: int | None = None, use_days: bool | None = None) -> EventBatch:
        """Encode the cases of a log.

        Args:
            log: The cases.
            cutoff_time: The end of the observation, in the unit of `log.times`. If None, each case is observed up to
                its last event.
            use_days: Whether to round times to local days, all of equal length. Defaults to `uses_day_resolution(log)`.

        Returns:
            The events whose activity is in `activities`.
        """
        if use_days is None:
            use_days = self.uses_day_resolution(log)
        log_activities, activity_indices = encode_dictionary(log.activities)
        num_events = len(activity_indices)
        symbol_by_name = {name: symbol for symbol, name in enumerate(self.activities)}
        symbols = np.array([symbol_by_name.get(name, -1) for name in log_activities.to_pylist()], np.int32)
        symbols = symbols[activity_indices]
        known_events = np.flatnonzero(symbols >= 0)

        def stack_columns(columns: list[NDArray], dtype: type) -> NDArray:
            return np.array(columns, dtype).reshape(len(columns), num_events).T[known_events]

        code_columns = []
        for attribute in self.attributes:
            if attribute.name in log.attributes or attribute.name in log.case_attributes:
                code_columns.append(attribute.encode(get_event_column(log, attribute.name)))
            else:
                code_columns.append(np.full(num_events, MISSING))
        value_columns = [
            encode_dictionary(get_event_column(log, attribute.name))[1] for attribute in self.forecast_attributes
        ]

        raw_times = np.full(num_events, NO_TIME) if log.times is None else log.times
        to_seconds: Callable[[NDArray], NDArray] = _to_seconds
        if self.operational_time:
            to_seconds = partial(self.operational_time.to_operational, self.operational_time.create_clock(log))
        times = to_seconds(raw_times)
        start_times = to_seconds(get_earliest_times(raw_times, log.case_offsets))
        last_observation_times = to_seconds(get_last_observation_times(log))
        utc_offsets = (
            np.zeros(num_events, np.float32)
            if log.utc_offset_minutes is None
            else log.utc_offset_minutes * np.float32(60)
        )
        cutoff_seconds = -np.inf if cutoff_time is None else to_seconds(np.array([cutoff_time]))[0]
        resolution_seconds = DAY_SECONDS if use_days else 1
        if use_days:
            case_utc_offsets = 60 * get_case_utc_offsets(log)
            times = _round_to_days(times + utc_offsets)
            start_times = _round_to_days(start_times + case_utc_offsets)
            last_observation_times = _round_to_days(last_observation_times + case_utc_offsets)
            local_cutoff_seconds = cutoff_seconds + 60 * get_utc_offset(log, cutoff_time or 0)
            cutoff_seconds = np.floor(local_cutoff_seconds / DAY_SECONDS) * DAY_SECONDS
            utc_offsets = np.zeros_like(utc_offsets)

        cutoff_times = np.maximum(last_observation_times, cutoff_seconds)
        is_censored = cutoff_times > last_observation_times
        censoring_times = np.where(is_censored, cutoff_times - last_observation_times + resolution_seconds / 2, 0)
        return EventBatch(
            known_events.searchsorted(log.case_offsets),
            symbols[known_events],
            times[known_events],
            utc_offsets[known_events],
            stack_columns(code_columns, np.int16),
            stack_columns(value_columns, np.int32),
            np.where(np.isnan(start_times), last_observation_times, start_times),
            cutoff_times,
            np.nan_to_num(censoring_times),
        )

    def encode_for_training(self, log: EventLog, cutoff_time: int | None) -> EventBatch:
        """Encode the cases of a log, with an infinite censoring time for those that count as completed.

        Args:
            log: The training cases. A case without times counts as completed.
            cutoff_time: As for `encode`. If None, every case counts as completed.

        Returns:
            The events whose activity is in `activities`.
        """
        events = self.encode(log, cutoff_time)
        is_completed = np.isnan(events.cutoff_times) | (cutoff_time is None)
        return replace(events, censoring_times=np.where(is_completed, np.inf, events.censoring_times))


def _to_seconds(times: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.where(times == NO_TIME, np.nan, times / SECOND)


def _round_to_days(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.round(seconds / DAY_SECONDS) * DAY_SECONDS
