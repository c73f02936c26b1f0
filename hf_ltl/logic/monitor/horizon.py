"""The rules that complete cases have lost by a given time."""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.rule_set import RuleSet
from hf_ltl.logs.event_log import NO_TIME, EventLog


def find_lost_by(
    rules: RuleSet, log: EventLog, end_times: NDArray[np.int64], is_complete: NDArray | bool = True
) -> NDArray[np.bool_]:
    """Find the rules that each case has lost at a time. An open rule without a due time is lost when its case ends.

    Args:
        rules: The rules.
        log: The cases, with times. They may have events after `end_times`.
        end_times: `(num_cases,)` the times at which to judge them.
        is_complete: Whether each case has no event after those in `log`.

    Returns:
        A mask of shape `(num_cases, num_rules)`.
    """
    assert log.times is not None
    later_events = np.append(np.flatnonzero(log.times > end_times.repeat(log.lengths)), len(log.times))
    end_offsets = np.minimum(later_events[later_events.searchsorted(log.case_offsets[:-1])], log.case_offsets[1:])
    verdicts = rules.compute_verdicts(log.select(np.arange(len(log)), end_offsets - log.case_offsets[:-1]), end_times)
    has_ended = (end_offsets == log.case_offsets[1:]) & is_complete
    return verdicts.lost | (verdicts.open & (verdicts.due == NO_TIME) & has_ended[:, None])
