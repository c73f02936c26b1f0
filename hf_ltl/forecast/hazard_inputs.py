"""The inputs of the hazard head: a fixed-length description of a case at a cutoff time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.forecast.attributes import FIRST_VALUE_CODE, MISSING, AttributeEncoder
from hf_ltl.forecast.events import WEEK_SECONDS, EventBatch
from hf_ltl.forecast.intercase import INTERCASE_FEATURES, QueueHistory

# The groups of columns, which are used or masked together. Attribute `i` is group `FIRST_ATTRIBUTE_GROUP + i`.
TABLE_GROUP = 0  # The last activity and the time since it.
HISTORY_GROUP = 1
PACE_GROUP = 2
CALENDAR_GROUP = 3
INTERCASE_GROUP = 4
FIRST_ATTRIBUTE_GROUP = 5

NUMBER_GROUPS = (TABLE_GROUP, PACE_GROUP, PACE_GROUP, CALENDAR_GROUP, *[INTERCASE_GROUP] * len(INTERCASE_FEATURES))

_MAX_ACTIVITY_COUNT = 5


class CodeColumn(NamedTuple):
    """One column of `CaseFeatures.codes`."""

    size: int
    is_ordered: bool
    group: int


class CaseFeatures(NamedTuple):
    """The description of some cases.

    Attributes:
        codes: `(num_cases, num_code_columns)` in the order of `list_code_columns`.
        numbers: `(num_cases, len(NUMBER_GROUPS))`, or NaN: the time since the last event, the case's age, its last
            inter-event time, the time of week, and the inter-case features.
    """

    codes: NDArray[np.int64]
    numbers: NDArray[np.float32]


def list_code_columns(
    num_activities: int, num_tracked: int, attributes: Sequence[AttributeEncoder]
) -> list[CodeColumn]:
    """Return the last two activities, the count of each tracked activity, and each attribute's latest value."""
    return [
        CodeColumn(FIRST_VALUE_CODE + num_activities, False, TABLE_GROUP),
        CodeColumn(FIRST_VALUE_CODE + num_activities, False, HISTORY_GROUP),
        *[CodeColumn(FIRST_VALUE_CODE + _MAX_ACTIVITY_COUNT + 1, True, HISTORY_GROUP)] * num_tracked,
        *(
            CodeColumn(attribute.size, attribute.is_numeric, FIRST_ATTRIBUTE_GROUP + index)
            for index, attribute in enumerate(attributes)
        ),
    ]


def describe_cases(
    events: EventBatch, event_indices: NDArray, cutoff_times: NDArray, tracked_symbols: Sequence[int]
) -> CaseFeatures:
    """Describe cases as they stood at cutoff times, without inter-case features.

    Args:
        events: The cases, which may have later events.
        event_indices: `(num_cases,)` each case's last event before its cutoff time.
        cutoff_times: `(num_cases,)` in seconds since 1970.
        tracked_symbols: The activities to count.

    Returns:
        The features.
    """
    positions = events.positions[event_indices]
    previous_codes = np.where(positions, FIRST_VALUE_CODE + events.symbols[event_indices - 1], MISSING)
    columns = [FIRST_VALUE_CODE + events.symbols[event_indices], previous_codes]
    for symbol in tracked_symbols:
        occurrences = np.flatnonzero(events.symbols == symbol)
        counts = occurrences.searchsorted(event_indices, "right") - occurrences.searchsorted(event_indices - positions)
        columns.append(FIRST_VALUE_CODE + np.minimum(counts, _MAX_ACTIVITY_COUNT))

    numbers = np.full((len(event_indices), len(NUMBER_GROUPS)), np.nan, np.float32)
    numbers[:, 0] = cutoff_times - events.times[event_indices]
    numbers[:, 1] = cutoff_times - events.start_times[events.cases[event_indices]]
    numbers[:, 2] = events.inter_event_times[event_indices]
    numbers[:, 3] = (cutoff_times + events.utc_offset_seconds[event_indices]) % WEEK_SECONDS
    return CaseFeatures(np.column_stack([*columns, events.latest_codes[event_indices]]).astype(np.int64), numbers)


def add_intercase_features(
    features: CaseFeatures,
    rows: NDArray,
    history: QueueHistory,
    events: EventBatch,
    event_indices: NDArray,
    cutoff_times: NDArray,
) -> None:
    """Fill in the inter-case features of `rows`. The last three arguments are those of `describe_cases`."""
    last_events = event_indices[rows]
    features.numbers[rows, -len(INTERCASE_FEATURES) :] = history.compute_features(
        events.symbols[last_events], events.times[last_events], cutoff_times[rows]
    )
