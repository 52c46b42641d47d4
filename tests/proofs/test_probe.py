"""When the probe lets itself onto a GPU."""

import time

import pytest

from fleet.agent import main, survey
from fleet.agent.failure import Failure
from fleet.agent.probes import turns


def request(lead_seconds, dispatched_at, allow_busy=False):
    options = turns.OPTIONS | {"lead_seconds": lead_seconds, "set_up_seconds": 1}
    return {
        "options": options,
        "dispatched_at": dispatched_at,
        "allow_busy": allow_busy,
        "gpu": {"uuid": "GPU-1"},
    }


@pytest.fixture
def now(monkeypatch):
    """A node whose own clock is nowhere near the controller's, and on which sleeping takes no time."""
    now = [7.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    monkeypatch.setattr(main, "controller_time", lambda: now[0] + 5000)
    return now


def test_it_keeps_the_controllers_timetable(now, monkeypatch):
    # The card's other name arrives as the round opens.
    monkeypatch.setattr(survey, "is_busy", lambda uuid: now[0] >= 34)
    options = turns.await_start(request(30, dispatched_at=5004))
    assert (now[0], options["starts"], options["behind_controller"]) == (34, 35, 5000)


def test_work_that_begins_during_the_wait_is_left_alone(now, monkeypatch):
    monkeypatch.setattr(survey, "is_busy", lambda uuid: now[0] >= 20)
    with pytest.raises(Failure, match="gpu-busy"):
        turns.await_start(request(30, dispatched_at=5004))
    assert turns.await_start(request(60, dispatched_at=5004, allow_busy=True))["starts"] == 65
