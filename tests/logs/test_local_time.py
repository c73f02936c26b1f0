"""The UTC offset of a log at arbitrary times."""

from dataclasses import replace

import numpy as np
import pytest

from hf_ltl.logs.event_log import NO_TIME, EventLog
from hf_ltl.logs.local_time import find_utc_offsets, get_utc_offset


@pytest.mark.parametrize("seed", range(20))
def test_a_time_gets_the_offset_of_the_nearest_event(seed):
    rng = np.random.default_rng(seed)
    event_times = rng.choice(np.arange(0, 400, 4), 12, replace=False)  # with odd query times, there are no ties
    has_time = np.r_[True, rng.random(11) < 0.7]
    offsets = rng.integers(-600, 600, 12).astype(np.int16)
    log = replace(
        EventLog.from_traces(["1"], [["a"] * 12]),
        times=np.where(has_time, event_times, NO_TIME),
        utc_offset_minutes=offsets,
    )
    times = rng.integers(-50, 250, rng.integers(1, 6)) * 2 + 1
    expected = offsets[has_time][np.abs(event_times[has_time] - times[:, None]).argmin(axis=1)].tolist()

    assert find_utc_offsets(log, times).tolist() == expected
    assert [get_utc_offset(log, time) for time in times] == expected
    assert find_utc_offsets(log, np.r_[NO_TIME, times])[1:].tolist() == expected
    assert find_utc_offsets(log, np.array([NO_TIME])).shape == (1,)
