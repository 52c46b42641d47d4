"""Ray takes signals for itself as it starts and stops. They must stay the controller's."""

import subprocess
import sys

import pytest

SIGNALLED_COMMAND = """
import pkgutil, signal, sys
import ray

name, owner, function = sys.argv[1:4]
del sys.argv[1:4]
owner = pkgutil.resolve_name(owner)
real = getattr(owner, function)

def then_signal(*given, **named):
    result = real(*given, **named)
    setattr(owner, function, real)
    signal.raise_signal(signal.Signals[name])
    return result

setattr(owner, function, then_signal)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from fleet.cli import main
main()
"""
MOMENTS = {
    "starting": ("ray._private.services", "start_raylet"),
    "half-connected": ("ray._raylet", "CoreWorker"),
    "half-stopped": ("ray._private.state:state", "disconnect"),
}
PROGRAM_WITH_A_HANDLER = """
import signal, sys, threading, fleet

caught = []
signal.signal(signal.SIGTERM, lambda *_: caught.append(True))
campaign = threading.Thread(target=fleet.run, args=["config"], kwargs={"dataset": sys.argv[1]})
campaign.start()
campaign.join()
signal.raise_signal(signal.SIGTERM)
print(caught, len(fleet.query("FROM hosts", dataset=sys.argv[1])))
"""


def python(script, *words):
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "moment"),
    [*(("SIGTERM", moment) for moment in MOMENTS), ("SIGINT", "half-connected"), ("SIGHUP", "half-stopped")],
)
def test_a_signal_while_ray_starts_or_stops_ends_the_run_plainly(dataset, name, moment):
    ended = python(SIGNALLED_COMMAND, name, *MOMENTS[moment], "run", "config", "--dataset", dataset)
    assert ended.returncode == 130, ended.stderr
    assert ended.stderr.splitlines()[-1].startswith("Interrupted.")


def test_a_campaign_on_a_thread_leaves_the_programs_handler_alone(dataset):
    ended = python(PROGRAM_WITH_A_HANDLER, dataset)
    assert (ended.returncode, ended.stdout) == (0, "[True] 1\n"), ended.stderr
