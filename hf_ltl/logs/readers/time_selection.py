"""Selection of the column that holds the event time. If headers and values leave it ambiguous, it is an error."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy from rapidfuzz.distance import Prefix

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import combine_chunks, encode_dictionary, mask_matches, matches, to_arrow, to_numpy
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import DAY
from hf_ltl.logs.options import NAME_SEPARATOR, LogOptions
from hf_ltl.logs.ordering import argsort_by_keys
from hf_ltl.logs.readers.columns import ColumnRoles
from hf_ltl.logs.readers.names import find_column_index, format_names, normalize_name, require_column_index
from hf_ltl.logs.readers.time_kinds import DUMMY_DATE, HeaderRank, ValueKind, classify_values, rank_header
from hf_ltl.logs.times import MISSING_DATE, ParsedTimes, RowLocator, parse_times
from hf_ltl.logs.values import cast_to_text
from hf_ltl.options import format_option

type Candidate = tuple[int, ...]  # the index of one column, or those of a date and a time of day


class TimeColumnSelector:
    """Selects and parses the time column of a table.

    Args:
        columns: The role of each column.
        data: The columns that may hold times, by index.
        case_indices: Each row's case index, of shape (num_rows,).
        options: `timestamp` and `date_format` override the detection.
        locate_row: Formats a row's location for error messages.
    """

    def __init__(
        self,
        columns: ColumnRoles,
        data: Mapping[int, Any],
        case_indices: NDArray,
        options: LogOptions,
        locate_row: RowLocator,
    ) -> None:
        self.names = columns.names
        self.headers = columns.time_headers
        self.data = data
        self.case_indices = case_indices
        self.options = options
        self.locate_row = locate_row
        self.samples = {index: _sample_values(column) for index, column in data.items()}
        self.kinds = {index: classify_values(self.headers[index], sample) for index, sample in self.samples.items()}
        self._parse = cache(self._parse_uncached)
        self._is_event_level = cache(self._is_event_level_uncached)

    def select(self) -> tuple[str | None, list[ParsedTimes]]:
        """Select the time column. A missing end time is filled with the row's start time.

        Returns:
            The column's name and every valid parse of it, or None and an empty list if the table has no times.

        Raises:
            LogError: If the selection is ambiguous, or the column does not exist or cannot be parsed.
        """
        requested_name = self.options.timestamp or ("time:timestamp" if "time:timestamp" in self.names else None)
        selected = self._resolve_name(requested_name) if requested_name else self._detect_best_candidate()
        if not selected:
            return None, []
        parses = self._parse(selected)
        if (parses[0].instants == NO_TIME).any() and (start := self._find_start_candidate(selected)):
            filled_parses = [
                end_times.fill_missing(start_times)
                for end_times in parses
                for start_times in self._parse(start)
                if _has_same_field_order(end_times, start_times)
            ]
            parses = filled_parses or parses
        return self._format_name(selected), parses

    def _resolve_name(self, name: str) -> Candidate:
        is_pair = name not in self.names and name.count(NAME_SEPARATOR) == 1
        parts = name.split(NAME_SEPARATOR) if is_pair else [name]
        candidate = tuple(require_column_index(self.names, part, "", "timestamp") for part in parts)
        if not set(candidate) <= self.data.keys():
            raise LogError(f"{format_option('timestamp', name)} is the column of the case or the activity")
        if is_pair:
            return candidate
        # The column may be one half of a pair such as Start Date and Start Time.
        [index] = candidate
        normalized_name = normalize_name(self.names[index])
        if self.kinds[index] is ValueKind.DATE:
            time_index = find_column_index(self.names, None, normalized_name.replace("date", "time")) or 0
            if self.kinds.get(time_index) is ValueKind.TIME_OF_DAY:
                return index, time_index
        elif self.kinds[index] is ValueKind.TIME_OF_DAY:
            date_index = find_column_index(self.names, None, f"{normalized_name.replace('time', 'date')} date") or 0
            if self.kinds.get(date_index) is ValueKind.DATE:
                return date_index, index
        return candidate

    def _detect_best_candidate(self) -> Candidate | None:
        candidates = self._list_candidates()
        if not candidates:
            return self._detect_without_dates()
        event_level = list(filter(self._is_event_level, candidates))  # the other candidates describe the case
        if event_level:
            if self._rank(candidates[0]) is HeaderRank.EVENT and self._rank(event_level[0]) > HeaderRank.START:
                candidates = [candidates[0], *event_level]
            else:
                candidates = event_level
        best, *others = candidates
        if self._is_date_only(best):  # a column with the same dates and their times of day is preferred
            refinements = (
                other for other in others if not self._is_date_only(other) and self._has_same_dates(other, best)
            )
            best = next(refinements, best)
        if self._is_date_only(best) and self._is_reordered_by_next_column(best[0]):
            raise self._create_ambiguity_error([(best[0], best[0] + 1), best])
        if not self._is_unambiguous(best, candidates):
            suggestions = dict.fromkeys(part for candidate in candidates for part in (candidate, candidate[:1]))
            raise self._create_ambiguity_error(suggestions)
        return best

    def _is_unambiguous(self, best: Candidate, candidates: list[Candidate]) -> bool:
        """The header decides, or else all alternatives must give the same order. An unrecognized one allows none."""
        rank = self._rank(best)
        start = self._find_start_candidate(best)
        if rank is HeaderRank.OTHER_DATE or any(self.kinds[index] is ValueKind.AMBIGUOUS_TIME_OF_DAY for index in best):
            return False
        alternatives = [
            other
            for other in candidates
            if other not in (best, start)
            and self._rank(other) < HeaderRank.OTHER_DATE
            and not (self._is_date_only(other) and self._has_same_dates(best, other))
        ]
        if rank is HeaderRank.UNRECOGNIZED:
            return self._is_event_level(best) and not alternatives
        has_decisive_header = rank is HeaderRank.EVENT or start is not None
        if has_decisive_header and (self._is_event_level(best) or not any(map(self._is_event_level, candidates))):
            return True
        return all(np.array_equal(self._sort_rows(other), self._sort_rows(best)) for other in alternatives)

    def _list_candidates(self) -> list[Candidate]:
        """Return the date columns, paired with any separate time-of-day column, sorted by header rank."""
        date_indices = self._find_columns(ValueKind.DATE)

        def score_pair(date_index: int, time_index: int) -> tuple[bool, bool, int, float]:
            stems = [re.sub("date|time", "", normalize_name(self.names[index])) for index in (date_index, time_index)]
            has_same_level = self._is_event_level((date_index,)) == self._is_event_level((time_index,))
            distance = abs(time_index - date_index - 0.5)
            return stems[0] == stems[1], has_same_level, Prefix.similarity(*stems), -distance

        time_indices = self._find_columns(ValueKind.TIME_OF_DAY)
        if not time_indices:
            ambiguous_indices = self._find_columns(ValueKind.AMBIGUOUS_TIME_OF_DAY)
            time_indices = [index for index in ambiguous_indices if self._is_event_level((index,))]
        pairs = [
            (max(date_indices, key=lambda date_index: score_pair(date_index, time_index)), time_index)
            for time_index in time_indices
            if date_indices
        ]
        paired_indices = {date_index for date_index, _ in pairs}
        single_indices = [
            index for index in (*self._find_columns(ValueKind.DATETIME), *date_indices) if index not in paired_indices
        ]
        # A column whose header names the event time stays a candidate, so that a parse error reports its line.
        for index in self._find_columns(ValueKind.OTHER, ValueKind.UNKNOWN_FORMAT):
            is_numeric = all(re.fullmatch(r"[-\d.,]+", value) for value in self.samples[index])
            if self._rank((index,)) is HeaderRank.EVENT and not is_numeric:
                single_indices.append(index)
        return sorted([*pairs, *((index,) for index in single_indices)], key=self._rank)

    def _detect_without_dates(self) -> Candidate | None:
        """Find step numbers, or dates in a custom format. Durations under a time header would give a wrong order."""
        times_of_day = [(index,) for index in self._find_columns(ValueKind.TIME_OF_DAY)]
        if times_of_day:
            raise self._create_ambiguity_error(times_of_day)
        recognized = [
            (index,) for index in self.data if self._rank((index,)) < HeaderRank.UNRECOGNIZED and self.samples[index]
        ]
        if not recognized:
            unparsed_indices = self._find_columns(ValueKind.UNKNOWN_FORMAT)
            unparsed = [(index,) for index in unparsed_indices if self._is_event_level((index,))]
            if unparsed:
                raise self._create_ambiguity_error(unparsed)
            return None
        best = min(recognized, key=self._rank)
        times = self._parse(best)[0]
        if times.is_ordinal and self._rank(best) is not HeaderRank.EVENT:
            are_row_numbers = times.instants.max() <= len(self.case_indices) * 10**6
            if not are_row_numbers and not np.array_equal(self._sort_rows(best), argsort_by_keys(self.case_indices)):
                raise self._create_ambiguity_error([best])
        return best

    def _find_columns(self, *kinds: ValueKind) -> list[int]:
        return [index for index, kind in self.kinds.items() if kind in kinds]

    def _rank(self, candidate: Candidate) -> HeaderRank:
        """A pair takes its more specific header: Date and End Time rank as an end, Due Date and Time as a due date."""
        ranks = [rank_header(self.headers[index]) for index in candidate]
        specific_ranks = [rank for rank in ranks if rank not in (HeaderRank.GENERAL, HeaderRank.UNRECOGNIZED)]
        return max(specific_ranks) if specific_ranks else min(ranks)

    def _find_start_candidate(self, end: Candidate) -> Candidate | None:
        starts = [other for other in self._list_candidates() if self._rank(other) is HeaderRank.START and other != end]
        if self._rank(end) > HeaderRank.END:
            return None
        return next((start for start in starts if self._is_event_level(start) or not self._is_event_level(end)), None)

    def _is_date_only(self, candidate: Candidate) -> bool:
        return [self.kinds[index] for index in candidate] == [ValueKind.DATE]

    def _has_same_dates(self, first: Candidate, second: Candidate) -> bool:
        return any(
            np.array_equal(first_times.local_times // DAY, second_times.local_times // DAY)
            for first_times in self._parse(first)
            for second_times in self._parse(second)
        )

    def _sort_rows(self, candidate: Candidate) -> NDArray:
        return argsort_by_keys(self.case_indices, self._parse(candidate)[0].instants)

    def _is_reordered_by_next_column(self, date_index: int) -> bool:
        """Return whether the next column's digits are valid times of day that would change the row order."""
        if self.kinds.get(date_index + 1) is not ValueKind.DIGITS:
            return False
        try:
            return not np.array_equal(self._sort_rows((date_index, date_index + 1)), self._sort_rows((date_index,)))
        except LogError:  # the digits are not times of day
            return False

    def _is_event_level_uncached(self, candidate: Candidate) -> bool:
        """Return whether the value varies within some case, or every case has only one row."""
        if len(self.data) == 1 and self._rank(candidate) < HeaderRank.UNRECOGNIZED:  # the result has no effect
            return True
        last_codes = np.empty(self.case_indices.max() + 1, np.intp)
        for index in candidate:
            column = self.data[index]
            if "string" in str(column.type):
                column = cast_to_text(column)
            _, codes = encode_dictionary(column)
            last_codes[self.case_indices] = codes
            if (last_codes[self.case_indices] != codes).any():
                return True
        return len(last_codes) == len(self.case_indices)

    def _parse_uncached(self, candidate: Candidate) -> list[ParsedTimes]:
        columns = [self.data[index] for index in candidate]
        column = columns[0] if len(columns) == 1 else _join_date_and_time(*columns)
        return parse_times(column, self.options.date_format, self.locate_row)

    def _format_name(self, candidate: Candidate) -> str:
        return NAME_SEPARATOR.join(self.names[index] for index in candidate)

    def _create_ambiguity_error(self, candidates: Iterable[Candidate]) -> LogError:
        return LogError(
            f"cannot tell which column holds the time. Name it with the {format_option('timestamp')} option, or keep "
            f"the order of the rows with {format_option('timestamp', 'none')}. "
            f"The candidates are {format_names(map(self._format_name, candidates))}"
        )


def _sample_values(column: Any, sample_size: int = 200) -> list[str]:
    """Return the non-missing values of evenly spaced rows, or if there are none the column's first such values."""
    sampled_rows = np.unique(np.linspace(0, len(column) - 1, sample_size).astype(np.intp))
    for part in (column.take(to_arrow(sampled_rows)), column):
        try:
            texts = combine_chunks(cast_to_text(part))
        except LogError:
            return []
        if values := mask_matches(texts, MISSING_DATE).drop_null()[:sample_size].to_pylist():
            return values
    return []


def _has_same_field_order(first: ParsedTimes, second: ParsedTimes) -> bool:
    orders = {re.sub(r"\W", "", times.date_format).lower() for times in (first, second) if times.date_format}
    return len(orders) <= 1


def _join_date_and_time(dates: Any, times: Any) -> pa.Array:
    """Join the two columns as text. Times of day such as 74000, 0740 and 7,40 get colons."""
    if pa.types.is_timestamp(dates.type):
        dates = dates.cast(pa.date32())
    dates = combine_chunks(cast_to_text(dates))
    times = combine_chunks(cast_to_text(times)).fill_null("")
    dates = pc.replace_substring_regex(dates, r"[T ]+(?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)$", "")
    times = pc.replace_substring_regex(times, DUMMY_DATE, "")
    times = pc.replace_substring_regex(times, r"^(\d\d?),", r"\1:")
    times = pc.if_else(to_arrow(matches(times, r"\d{1,6}") | ~matches(times, MISSING_DATE)), times, "")
    is_digits = matches(times, r"\d{1,6}")
    if is_digits.any():
        width = 6 if to_numpy(pc.utf8_length(times))[is_digits].max() > 4 else 4
        with_colons = pc.replace_substring_regex(pc.utf8_lpad(times, width, "0"), r"^(\d\d)(\d\d)", r"\1:\2:")
        times = pc.if_else(to_arrow(is_digits), with_colons, times)
    return pc.ascii_rtrim(pc.binary_join_element_wise(dates, times, " "), " :")
