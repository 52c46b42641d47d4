from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.errors import InputError
from fleet.schedules.timing import Timing, read_timing

BERLIN = "Europe/Berlin"


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def read(now="2027-06-01 12:00:30", every=None, at=None, cron=None, timezone=BERLIN):
    return read_timing(every, at, cron, timezone, utc(now))


def runs(cron, now, count):
    timing, due = read(now, cron=cron)
    times = []
    for _ in range(count):
        times.append(f"{due:%m-%d %H:%M}")
        due = timing.following(due, due, due + timedelta(minutes=1))
    return times


def test_a_time_that_the_clocks_skip_runs_right_after_the_change():
    assert runs("30 2 * * *", "2027-03-27 00:00", 3) == ["03-27 01:30", "03-28 01:00", "03-29 00:30"]


def test_a_time_that_the_clocks_repeat_runs_once():
    assert runs("30 2 * * *", "2027-10-30 00:00", 3) == ["10-30 00:30", "10-31 00:30", "11-01 01:30"]


def test_a_run_that_ends_in_the_repeated_hour_is_not_due_again():
    timing, due = read("2027-10-31 00:00", cron="30 2 * * *")
    assert timing.following(due, due, utc("2027-10-31 01:10")) == utc("2027-11-01 01:30")


def test_an_hourly_expression_runs_in_both_passes_of_the_repeated_hour():
    assert runs("@hourly", "2027-10-30 23:30", 3) == ["10-31 00:00", "10-31 01:00", "10-31 02:00"]


@pytest.mark.parametrize(
    ("started", "finished", "following"),
    [
        ("01 00:01", "01 00:20", "01 06:00"),
        ("01 00:00", "01 13:00", "01 18:00"),
        ("09 05:59", "09 06:10", "09 11:59"),
    ],
    ids=["a late start keeps the rhythm", "a long run skips slots", "downtime is made up once"],
)
def test_intervals(started, finished, following):
    timing, due = read("2027-06-01 00:00", every="6h")
    assert due == utc("2027-06-01 00:00")
    assert timing.following(due, utc(f"2027-06-{started}"), utc(f"2027-06-{finished}")) == utc(
        f"2027-06-{following}"
    )


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    zone=st.sampled_from([BERLIN, "America/Santiago", "Australia/Lord_Howe", "UTC"]),
    rule=st.sampled_from(
        [{"cron": "30 2 * * *"}, {"cron": "*/20 * * * *"}, {"cron": "0 0 * * *"}, {"every": 5400}]
    ),
    change=st.sampled_from(["2027-03-28", "2027-10-31", "2027-04-03", "2027-04-04", "2027-09-05"]),
    minutes=st.tuples(st.integers(0, 1440), st.integers(0, 3000), st.integers(0, 300)),
)
def test_the_next_run_is_after_the_last_and_within_a_period(zone, rule, change, minutes):
    due, started, finished = (utc(change) + timedelta(minutes=sum(minutes[:n])) for n in (1, 2, 3))
    assert finished < Timing(zone, **rule).following(due, started, finished) <= finished + timedelta(hours=25)


@pytest.mark.parametrize(
    ("at", "due"),
    [
        ("2027-12-01 09:00", "2027-12-01 08:00"),
        ("2027-07-01T09:00", "2027-07-01 07:00"),
        ("2027-07-01T09:00Z", "2027-07-01 09:00"),
        ("2027-10-31T02:30+01:00", "2027-10-31 01:30"),
        ("15:00", "2027-06-01 13:00"),
        ("14:00", "2027-06-01 12:00"),
        ("2:30", "2027-06-02 00:30"),
        ("now", "2027-06-01 12:00:30"),
    ],
)
def test_once(at, due):
    timing, first = read(at=at)
    assert (first, timing.following(first, first, first)) == (utc(due), None)


def test_the_default_zone_is_this_machines_by_name(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert read(cron="0 9 * * *", timezone=None) == (
        Timing("Asia/Tokyo", cron="0 9 * * *"),
        utc("2027-06-02 00:00"),
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "exactly one"),
        ({"every": "1h", "cron": "* * * * *"}, "exactly one"),
        ({"every": "6"}, "with its unit"),
        ({"every": "0s"}, "above zero"),
        ({"cron": "0 0 2 * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "0 0 31 2 *"}, "day-of-month"),
        ({"at": "01/02/2028"}, "a time such as"),
        ({"at": "25:00"}, "a time such as"),
        ({"at": "2027-06-01 13:00"}, "has passed"),
        ({"at": "2027-10-31 02:30"}, "repeat"),
        ({"at": "2028-03-26 02:30"}, "skip"),
        ({"at": "02:30", "timezone": "berlin"}, "Europe/Berlin"),
        ({"every": "1h", "timezone": "../etc"}, "no time zone"),
    ],
)
def test_bad_timing(options, words):
    with pytest.raises(InputError, match=words):
        read(**options)
