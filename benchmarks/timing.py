"""Times the real command."""

import json
import os
import subprocess
import sys
import tempfile
import time


def timed_json(*arguments: object, statuses: tuple[int, ...] = (0,)) -> tuple[float, float, dict]:
    """Wall seconds, peak GiB and the JSON document of one `fleet` command."""
    command = [sys.executable, "-m", "fleet", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in statuses:
            sys.exit(f"fleet {arguments[0]} failed with status {child.returncode}.")
        output.seek(0)
        return seconds, usage.ru_maxrss / 2**20, json.load(output)
