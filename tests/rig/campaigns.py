"""Inventories, jobs and probes for campaign tests, and ways to see what a campaign left behind."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import psutil
import yaml

from tests.rig.command import FLEET
from tests.rig.sshd import wait_until

# One sshd stands for many hosts, so a probe tells them apart by the address that it was reached at.
PROBE = """
import os, sys, time
NEEDS = "nothing"
WHO = (os.environ.get("SSH_CONNECTION") or "- - local").split()[2]
(agent,) = (module for name, module in sys.modules.items() if name.endswith(".main"))

def measure(options, gpu):
    {body}
    return [{{"who": WHO}}]
"""


def write_probe(path, body):
    path.write_text(PROBE.format(body=body.strip().replace("\n", "\n    ")))
    return str(path)


def write_job(folder, *steps):
    path = folder / "job.yaml"
    path.write_text(yaml.safe_dump({"name": "trial", "steps": list(steps)}))
    return path


def write_inventory(folder, *hosts):
    def given(fields):
        return {
            key.removesuffix("_node"): given(value) if isinstance(value, dict) else value
            for key, value in fields.items()
            if value and key != "name"
        }

    path = folder / "inventory.yaml"
    path.write_text(
        yaml.safe_dump({"hosts": {host.name: given(asdict(host)) for host in hosts}}, sort_keys=False)
    )
    return path


class Gate:
    """A step that waits on the given addresses until it is opened, and passes at once elsewhere."""

    def __init__(self, folder, *addresses):
        self._closed, self._visits = folder / "gate-closed", folder / "gate-visits"
        folder.mkdir(exist_ok=True)
        self._closed.touch()
        self._visits.touch()
        body = (
            f"if WHO in {addresses!r}:\n"
            f"    print(os.getpid(), file=open({str(self._visits)!r}, 'a'), flush=True)\n"
            f"    while os.path.exists({str(self._closed)!r}): time.sleep(0.02)"
        )
        self.step = {"probe": write_probe(folder / "gate.py", body), "timeout": "4m"}

    def visitors(self, count=0):
        """The ids of the agents that have come, once there are `count`."""
        wait_until(lambda: self._visits.read_text().count("\n") >= count, timeout=120)
        return [int(line) for line in self._visits.read_text().split()]

    def open(self):
        self._closed.unlink()


@contextmanager
def started(*arguments, env=None):
    """The real command, in a process group of its own as under a shell."""
    with subprocess.Popen(
        [*FLEET, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # Tests started in the background would pass on their deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def descendants(pid, named=""):
    found = []
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if named in " ".join(process.cmdline()):
                    found.append(process)
    return found


def resident_bytes(pid):
    """Of a process and its descendants. Shared pages count in each, so this is an upper bound."""
    total = 0
    for member in [pid, *(process.pid for process in descendants(pid))]:
        with suppress(psutil.NoSuchProcess):
            total += psutil.Process(member).memory_info().rss
    return total


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def table(dataset, name):
    """A table as plain pandas reads it."""
    folder = Path(dataset) / name
    return pd.read_parquet(folder) if any(folder.rglob("*.parquet")) else pd.DataFrame()


def failures(summary):
    return {host: failure.code for failure in summary.failures for host in failure.hosts}
