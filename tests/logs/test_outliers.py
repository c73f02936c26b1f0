from dataclasses import replace

import numpy as np
import pytest

from hf_ltl.logs import EventLog, read_log
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import DAY, format_iso_time
from hf_ltl.logs.outliers import find_time_before_outliers
from hf_ltl.logs.snapshot import create_snapshot

SEEDS = range(10)


def create_log(cases, unit=DAY):
    """Return a log from each case's times, which are multiples of `unit` microseconds."""
    times = np.concatenate([np.sort(case) for case in cases]) * unit
    traces = [["a"] * len(case) for case in cases]
    return EventLog.from_traces([str(index) for index in range(len(cases))], traces, times.astype(np.int64))


def simulate_cases(seed, case_count=300, days=40, end=None):
    """Return each case's times in days. Cases start at random for `days`, and the export is at `end`."""
    generator = np.random.default_rng(seed)
    starts = generator.uniform(0, days, case_count)
    cases = [start + np.r_[0, generator.lognormal(-1, 0.8, 3).cumsum()] for start in starts]
    return [case[case <= (end or days)] for case in cases]


def to_office_hours(days, closure_start=np.inf, closure_days=0):
    """Map working days to 09:00-17:00 on Monday to Friday."""
    day_indices, fractions = np.divmod(days, 1)
    dates = day_indices // 5 * 7 + day_indices % 5 + closure_days * (day_indices >= closure_start)
    return dates + (9 + 8 * fractions) / 24


def add_outliers(cases, delays):
    latest_time = max(case.max() for case in cases)
    late_cases = [np.append(case, latest_time + delay) for case, delay in zip(cases, delays, strict=False)]
    return late_cases + cases[len(delays) :]


CALENDARS = {
    "round the clock": lambda days: days,
    "office hours": to_office_hours,
    "dates": lambda days: np.floor(to_office_hours(days)),
}


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("delays", [[45], [365] * 60, [60, 400, 5000], list(range(100, 400, 10))], ids=len)
def test_outliers_are_found_in_any_unit_of_time(calendar, delays):
    for seed in SEEDS:
        cases = list(map(CALENDARS[calendar], simulate_cases(seed)))
        for unit in (DAY // 100_000, DAY):
            expected = create_log(cases, unit).times.max()
            assert find_time_before_outliers(create_log(add_outliers(cases, delays), unit)) == expected


def test_an_outlier_is_found_in_a_small_log_with_an_early_outlier():
    for seed in SEEDS:
        cases = [np.array([-3000.0]), *simulate_cases(seed, case_count=8, days=5)]
        assert find_time_before_outliers(create_log([*cases, np.array([365.0])])) == create_log(cases).times.max()


def test_a_late_start_row_is_an_outlier(caplog):
    log = create_log(simulate_cases(0))
    last_started = np.where(np.arange(len(log)) == 7, 400 * DAY, NO_TIME)
    assert create_snapshot(replace(log, last_started=last_started)).cutoff_time == log.times.max()
    assert "Case '7'" in caplog.text
    assert f"as_of={format_iso_time(400 * DAY)!r}" in caplog.text


@pytest.mark.parametrize(
    ("days", "closure_days"),
    [
        pytest.param(5.05, 0, id="the morning after the first weekend"),
        pytest.param(40.02, 14, id="the morning after two weeks of holidays"),
        pytest.param(47, 42, id="a week after six weeks of holidays"),
    ],
)
def test_a_closure_is_no_outlier(days, closure_days):
    for seed in SEEDS:
        cases = [to_office_hours(case, 40, closure_days) for case in simulate_cases(seed, days=days)]
        assert find_time_before_outliers(create_log(cases)) is None
        assert find_time_before_outliers(create_log(list(map(np.floor, cases)))) is None


@pytest.mark.parametrize(("closure_days", "delay"), [(14, 45), (42, 365)])
def test_an_earlier_closure_hides_no_outlier(closure_days, delay):
    for seed in SEEDS:
        cases = [to_office_hours(case, 25, closure_days) for case in simulate_cases(seed)]
        assert find_time_before_outliers(create_log(add_outliers(cases, [delay]))) == create_log(cases).times.max()


def test_a_log_in_which_every_case_completes_has_no_outlier():
    for seed in range(50):
        assert find_time_before_outliers(create_log(simulate_cases(seed, end=np.inf))) is None


@pytest.mark.parametrize("times", [[0], [0, 0.001, 0.002, 0.003, 300], [0] * 40 + [1]], ids=len)
def test_a_log_that_shows_no_event_rate_keeps_its_latest_time(times):
    assert find_time_before_outliers(create_log([np.array([time], float) for time in times])) is None


@pytest.mark.parametrize("name", ["sepsis", "helpdesk", "receipt"])
def test_a_public_log_has_no_outlier_at_any_cutoff_until_one_is_added(data, name):
    log = read_log(data / "logs" / f"{name}.xes.gz", attributes=False)
    latest_time = log.times.max()
    for time in [latest_time, *np.random.default_rng(0).choice(log.times, 50)]:
        assert find_time_before_outliers(create_snapshot(log, format_iso_time(time)).log) is None
    log.times[log.case_offsets[1] - 1] = latest_time + 365 * DAY
    assert find_time_before_outliers(log) == latest_time


def test_a_real_outlier_is_found(data):
    assert (
        create_snapshot(read_log(data / "logs/bpic2015_1.xes.gz", attributes=False)).as_of
        == "2015-03-09T00:00:00+01:00"
    )
