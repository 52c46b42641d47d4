"""A stop signal ends the command wherever in Python it lands."""

import subprocess
import sys

import pytest

COMMAND = """
import signal, sys, time, fleet
from fleet.cli import main

def stop():
    signal.raise_signal(signal.{signal})

class Finalised:
    def __del__(self):
        stop()

def in_a_finaliser():
    Finalised()

def in_generated_code():
    exec("stop()")

def in_an_import():
    try:
        stop()
    except BaseException:
        pass
    raise ImportError("initialization failed")

def serve(**_):
    try:
        {where}()
        time.sleep(600)
    finally:
        time.sleep(0.5)
        print("tidied")

fleet.serve = serve
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.argv[1:] = ["schedule", "serve"]
main()
"""


@pytest.mark.parametrize(
    ("signal", "where", "done"),
    [
        ("SIGTERM", "in_a_finaliser", ["tidied"]),
        ("SIGINT", "in_a_finaliser", ["tidied"]),
        ("SIGTERM", "in_generated_code", ["tidied"]),
        ("SIGTERM", "in_an_import", ["tidied"]),
    ],
)
def test_a_stop_is_never_lost_and_cuts_no_tidying_short(tmp_path, signal, where, done):
    (tmp_path / "command.py").write_text(COMMAND.format(signal=signal, where=where))
    ended = subprocess.run(
        [sys.executable, "-m", "command"], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, ended.stdout.split()) == (130, done), ended.stderr
    assert ended.stderr.splitlines()[-1] == "Interrupted."
