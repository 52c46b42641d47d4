"""Runs the real `fleet` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
FLEET = [sys.executable, "-m", "fleet"]


def fleet(*arguments, status=0, env=None, cwd=None):
    finished = subprocess.run(
        [*FLEET, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == status, finished.stdout + finished.stderr
    assert "Traceback" not in finished.stderr, finished.stderr
    return finished


def fleet_json(*arguments, **options):
    return json.loads(fleet(*arguments, "--json", **options).stdout)
