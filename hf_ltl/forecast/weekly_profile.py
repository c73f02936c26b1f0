"""The half-hours of the week in which each activity occurs."""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.forecast.events import DAY_SECONDS, WEEK_SECONDS, EventBatch

BIN_SECONDS = 1800
NUM_WEEKLY_BINS = WEEK_SECONDS // BIN_SECONDS

_MONDAY_SECONDS = 4 * DAY_SECONDS  # 1970-01-05
# Rates are relative to events that are spread evenly over the week.
_MIN_ACTIVE_RATE = 0.25
_MIN_HOLIDAY_RATE = 0.5


def find_weekly_bins(local_seconds: NDArray) -> NDArray[np.intp]:
    """Return the half-hour of each local time, counted from Monday 00:00."""
    return ((local_seconds - _MONDAY_SECONDS) % WEEK_SECONDS // BIN_SECONDS).astype(np.intp)


def count_weekly_events(events: EventBatch, num_activities: int) -> NDArray[np.int64]:
    """Return `(num_activities, NUM_WEEKLY_BINS)` the number of events in each half-hour of the local week."""
    has_time = np.isfinite(events.times)
    bins = find_weekly_bins((events.times + events.utc_offset_seconds)[has_time])
    cells = events.symbols[has_time].astype(np.intp) * NUM_WEEKLY_BINS + bins
    return np.bincount(cells, minlength=num_activities * NUM_WEEKLY_BINS).reshape(num_activities, -1)


def find_active_bins(counts: NDArray, is_closed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Find where each activity occurs although a calendar is closed, as a customer's reply may.

    The counts are sparse, so a closed bin's rate is the product of an effect of its weekday and one of its time of day.

    Args:
        counts: `(num_activities, NUM_WEEKLY_BINS)` from `count_weekly_events`.
        is_closed: `(NUM_WEEKLY_BINS,)` the bins that are closed in every week.

    Returns:
        `(num_activities, NUM_WEEKLY_BINS)`. For a bin that is normally open, it is the answer for a holiday.
    """
    is_closed = is_closed.reshape(7, -1)
    rates = NUM_WEEKLY_BINS * counts / counts.sum(axis=1, keepdims=True).clip(1)
    closed_rates = rates.reshape(len(counts), 7, -1) * is_closed

    def compute_mean(*axes: int) -> NDArray:
        return closed_rates.sum(axes, keepdims=True) / is_closed[None].sum(axes, keepdims=True).clip(1)

    mean_rates = compute_mean(1, 2)
    is_active = compute_mean(1) * compute_mean(2) > _MIN_ACTIVE_RATE * mean_rates
    return np.where(is_closed, is_active, mean_rates > _MIN_HOLIDAY_RATE).reshape(len(counts), -1)


def sample_local_seconds(counts: NDArray, seconds: NDArray, rng: np.random.Generator) -> NDArray:
    """Move each of `seconds` within its week, to a local time at which the events in `counts` occur."""
    weights = counts.sum(axis=0, dtype=float) + 1e-9
    bins = rng.choice(NUM_WEEKLY_BINS, len(seconds), p=weights / weights.sum())
    week_starts = seconds - (seconds - _MONDAY_SECONDS) % WEEK_SECONDS
    return week_starts + (bins + rng.random(len(seconds))) * BIN_SECONDS
