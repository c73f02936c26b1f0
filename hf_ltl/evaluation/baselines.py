"""The forecast's baseline: Kaplan-Meier estimates by last activity and quintile of the time since it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.risk import QUANTILES
from hf_ltl.evaluation.landmarks import Landmarks, sample_landmarks
from hf_ltl.evaluation.outcomes import ObservedCases, find_openable_rules, find_undecided, get_last_activity_names
from hf_ltl.evaluation.survival import SurvivalCurve, compute_kaplan_meier_masses, iter_groups
from hf_ltl.logic.monitor.due_times import DueTimes
from hf_ltl.logic.monitor.log_index import LogIndex
from hf_ltl.logic.rules import Rules
from hf_ltl.logic.syntax.formula import Constraint
from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.logs.event_log import NO_TIME, EventLog
from hf_ltl.logs.local_time import SECOND
from hf_ltl.logs.snapshot import get_last_observation_times

_NUM_IDLE_BINS = 5
# A cell with fewer training cases falls back to its activity, and an activity with fewer to the whole table.
_MIN_CELL_CASES = 20
_MIN_ACTIVITY_CASES = 3

_MAX_LANDMARKS = 60_000
_MIN_RULE_LANDMARKS = 1000
# The rules are monitored on a copy of each landmark's prefix. These bound the copies, and the verdicts.
_MAX_PREFIX_EVENTS = 2_000_000
_MAX_VERDICTS = 20_000_000


class KaplanMeierTable:
    """Predicts what followed in the training cases, from the same last activity and a similar time since it.

    Args:
        train_cases: The training events, with the attributes that the rules read.
        prefixes: The prefixes to predict for.
        times: The time of each prediction in microseconds or `NO_TIME`, of shape (num_prefixes,).
        time_step: As for `sample_landmarks`: None if each prediction is made at its prefix's last event.
    """

    def __init__(
        self, train_cases: ObservedCases, prefixes: EventLog, times: NDArray, time_step: int | None = None
    ) -> None:
        self._cases = train_cases
        self._times = times
        self._time_step = time_step
        names, self._event_activities = encode_dictionary(train_cases.log.activities)
        activity_ids = {name: index for index, name in enumerate(names.to_pylist())}
        last_names, name_indices = np.unique(get_last_activity_names(prefixes), return_inverse=True)
        self._unknown_activity = len(activity_ids)
        self._activities = np.array([activity_ids.get(name, len(activity_ids)) for name in last_names])[name_indices]
        last_times = get_last_observation_times(prefixes)
        self._idle_times = np.where(last_times == NO_TIME, 0, times - last_times).clip(0)

    def predict_remaining_time(self) -> NDArray | None:
        """Predict the remaining time, given that the case is running.

        Returns:
            The `QUANTILES` in seconds, of shape (num_prefixes, num_quantiles), or None if no training case has one.
        """
        landmarks = sample_landmarks(self._cases, _MAX_LANDMARKS, self._time_step)
        has_later_event = landmarks.event_indices + 1 < self._cases.log.case_offsets[landmarks.case_indices + 1]
        landmarks = landmarks.select((has_later_event | landmarks.is_censored) & (landmarks.times != NO_TIME))
        if landmarks.is_censored.all():
            return None
        durations = self._compute_remaining_times(landmarks)
        quantiles = np.zeros((len(self._times), len(QUANTILES)))
        for members, rows in self._iter_cells(landmarks, np.arange(len(self._times))):
            curve = SurvivalCurve.fit(durations[members], ~landmarks.is_censored[members], landmarks.weights[members])
            quantiles[rows] = curve.compute_quantiles(list(QUANTILES.values())) / SECOND
        return quantiles

    def predict_risks(self, rules: Rules, due_times: NDArray) -> tuple[NDArray, NDArray]:
        """Predict each rule's risk, given that it is undecided.

        Args:
            rules: The rules.
            due_times: Each open rule's due time or `NO_TIME`, of shape (num_prefixes, num_rules).

        Returns:
            The risks, of shape (num_prefixes, num_rules), and the base rates, of shape (num_rules,).
        """
        log = self._cases.log
        risks = np.zeros(due_times.shape)
        base_rates = np.zeros(len(rules))
        mean_prefix_length = max((log.lengths**2).sum() // max(2 * len(log.activities), 1), 1)
        max_count = min(_MAX_LANDMARKS, _MAX_PREFIX_EVENTS // mean_prefix_length, _MAX_VERDICTS // len(rules))
        landmarks = sample_landmarks(self._cases, max(max_count, _MIN_RULE_LANDMARKS), self._time_step)
        if not len(landmarks.times):
            return risks, base_rates
        case_indices, case_rows = np.unique(landmarks.case_indices, return_inverse=True)
        sampled_cases = log.select(case_indices)
        is_violated = ~rules.verdicts(sampled_cases)
        # A deadline's risk depends on the due time, so it can be positive although no training case violates it.
        is_needed = is_violated.any(axis=0) | (due_times != NO_TIME).any(axis=0)
        rule_indices = np.flatnonzero(is_needed)
        if not len(rule_indices):
            return risks, base_rates
        rules = Rules(rules.members[index] for index in rule_indices)
        prefix_lengths = landmarks.event_indices - log.case_offsets[landmarks.case_indices] + 1
        verdicts = rules.compute_verdicts(
            log.select(landmarks.case_indices, prefix_lengths), None if self._time_step is None else landmarks.times
        )
        is_undecided = find_undecided(verdicts, find_openable_rules(rules))
        is_violated = is_violated[:, rule_indices][case_rows]
        risks[:, rule_indices], base_rates[rule_indices] = self._predict_rates(landmarks, is_undecided, is_violated)
        for column in rules.windowed_indices:
            rule_index = rule_indices[column]
            rows = np.flatnonzero(due_times[:, rule_index] != NO_TIME)
            is_pending = verdicts.open[:, column] & (verdicts.due[:, column] != NO_TIME) & (landmarks.times != NO_TIME)
            if len(rows) and is_pending.any():
                is_lost = Rules([rules.members[column]]).compute_verdicts(sampled_cases, self._cases.end_time).lost
                pending = landmarks.select(is_pending)
                constraint = rules.mp_declare_constraints[column]
                assert constraint.window
                clock = DueTimes(constraint.window, self._log_index)
                durations, is_fulfilled = self._compute_times_to_target(
                    constraint.constraint,
                    clock,
                    pending,
                    np.where(is_lost[case_rows, 0], verdicts.due[:, column], NO_TIME)[is_pending],
                )
                for members, cell_rows in self._iter_cells(pending, rows):
                    curve = SurvivalCurve.fit(durations[members], is_fulfilled[members], pending.weights[members])
                    slack = clock.to_open_time(due_times[cell_rows, rule_index]) - clock.to_open_time(
                        self._times[cell_rows]
                    )
                    risks[cell_rows, rule_index] = curve.evaluate(slack)
        return risks, base_rates

    def _predict_rates(
        self, landmarks: Landmarks, is_undecided: NDArray, is_violated: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return the violation rates of the cells and of the table. The masks have shape (num_landmarks, num_rules).

        A case's end and its verdict are competing risks, so the rate is the Aalen-Johansen estimate.
        """
        landmark_cells, cells = self._assign_cells(landmarks)
        durations = self._compute_remaining_times(landmarks)
        # The sums over each cell of: the undecided mass, its violated part, and the undecided cases.
        totals = np.zeros((3, self._unknown_activity + 1, _NUM_IDLE_BINS, is_undecided.shape[1]), np.float32)
        for cell, members in iter_groups(landmark_cells):
            is_observed = ~landmarks.is_censored[members]
            masses = compute_kaplan_meier_masses(durations[members], is_observed, landmarks.weights[members])
            is_member = is_undecided[members]
            case_starts = np.unique(landmarks.case_indices[members], return_index=True)[1]
            totals[:, *divmod(cell, _NUM_IDLE_BINS)] = (
                masses @ is_member,
                masses @ (is_member & is_violated[members]),
                np.logical_or.reduceat(is_member & is_observed[:, None], case_starts).sum(axis=0),
            )
        masses, violated_masses, case_counts = totals
        base_rates = violated_masses.sum(axis=(0, 1)) / masses.sum(axis=(0, 1)).clip(1e-30)
        activity_rates = violated_masses.sum(axis=1) / masses.sum(axis=1).clip(1e-30)
        activity_rates = np.where(case_counts.max(axis=1) >= _MIN_ACTIVITY_CASES, activity_rates, base_rates)
        rates = np.where(case_counts >= _MIN_CELL_CASES, violated_masses / masses.clip(1e-30), activity_rates[:, None])
        return rates.reshape(-1, rates.shape[-1])[cells], base_rates

    def _compute_remaining_times(self, landmarks: Landmarks) -> NDArray:
        """Return the time from each landmark to the end of its case or, if it is censored, of the log."""
        end_times = get_last_observation_times(self._cases.log)[landmarks.case_indices]
        end_times = np.where(landmarks.is_censored, self._cases.end_time or NO_TIME, end_times)
        return np.where(landmarks.times == NO_TIME, 0, np.maximum(end_times, landmarks.times) - landmarks.times)

    def _compute_times_to_target(
        self, constraint: Constraint, clock: DueTimes, landmarks: Landmarks, missed_due_times: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Return the time on `clock` from each landmark to the next target or the log's end, and which it is.

        `missed_due_times` has the due time if the case loses the rule, and otherwise `NO_TIME`. A target up to that
        time has not satisfied the rule, for example because of a condition, and so does not count.
        """
        log = self._cases.log
        activity_sets = constraint.activity_sets[0 if constraint.template == "Co-Existence" else -1 :]
        targets = self._log_index.find_events(tuple(name for names in activity_sets for name in names))
        next_targets = np.append(targets, len(log.activities))[targets.searchsorted(landmarks.event_indices, "right")]
        assert log.times is not None
        target_times = np.append(log.times, NO_TIME)[next_targets]
        is_fulfilled = (next_targets < log.case_offsets[landmarks.case_indices + 1]) & (target_times > missed_due_times)
        end_events = np.where(is_fulfilled, next_targets, log.case_offsets[landmarks.case_indices + 1] - 1)
        end_readings = clock.read_clock(end_events, np.where(is_fulfilled, target_times, self._cases.end_time or 0))
        durations = end_readings - clock.read_clock(landmarks.event_indices, landmarks.times)
        return np.where(is_fulfilled | (self._cases.end_time is not None), durations, np.inf), is_fulfilled

    @cached_property
    def _log_index(self) -> LogIndex:
        return LogIndex(self._cases.log)

    def _assign_cells(self, landmarks: Landmarks) -> tuple[NDArray, NDArray]:
        """Return the cell of each landmark and of each prefix. The quintiles are those of each activity's landmarks."""
        activities = self._event_activities[landmarks.event_indices].astype(np.int64)
        edges = np.zeros((self._unknown_activity + 1, _NUM_IDLE_BINS - 1))
        levels = [index / _NUM_IDLE_BINS for index in range(1, _NUM_IDLE_BINS)]
        for activity, members in iter_groups(activities):
            curve = SurvivalCurve.fit(landmarks.idle_times[members], np.ones(len(members)), landmarks.weights[members])
            edges[activity] = curve.compute_quantiles(levels)
        return (
            activities * _NUM_IDLE_BINS + (landmarks.idle_times[:, None] > edges[activities]).sum(axis=1),
            self._activities * _NUM_IDLE_BINS + (self._idle_times[:, None] > edges[self._activities]).sum(axis=1),
        )

    def _iter_cells(self, landmarks: Landmarks, rows: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield the indices of the landmarks to fit a curve on, and those of `rows` that the curve predicts."""
        landmark_cells, cells = self._assign_cells(landmarks)
        members_by_cell = dict(iter_groups(landmark_cells))
        members_by_activity = dict(iter_groups(landmark_cells // _NUM_IDLE_BINS))
        fallback_rows = []
        for cell, indices in iter_groups(cells[rows]):
            for members, min_cases in (
                (members_by_cell.get(cell), _MIN_CELL_CASES),
                (members_by_activity.get(cell // _NUM_IDLE_BINS), _MIN_ACTIVITY_CASES),
            ):
                if members is not None and len(np.unique(landmarks.case_indices[members])) >= min_cases:
                    yield members, rows[indices]
                    break
            else:
                fallback_rows.append(rows[indices])
        if fallback_rows:
            yield np.arange(len(landmark_cells)), np.concatenate(fallback_rows)
