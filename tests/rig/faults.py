"""Campaigns under seeded kills, dropped connections and lost workers, checked after every fault."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pyarrow.parquet as pq

from fleet.planning.units import unit_id
from tests.rig.campaigns import descendants, is_gone, started, table, write_inventory, write_job
from tests.rig.gpus import recording, uuid_of
from tests.rig.sshd import Sshd, wait_until

HOSTS, DIES, REPLICATES = 6, (1, 2), 3
ACTIVE = {"probe": "active", "replicates": REPLICATES}
STEPS = (ACTIVE, "config", ACTIVE)
FAULTS = ("kill", "kill-on-write", "interrupt", "dropped-connection", "lost-worker")
ROW_KEYS = {"fingerprints": ["run_id", "unit_id", "channel", "epoch"], "hosts": ["run_id", "unit_id"]}


def survive(folder, faults, seed):
    """Run and resume campaigns until so many faults have struck. Returns their counts, and the campaigns'."""
    with Sshd(folder / "sshd") as sshd:
        return _Trial(folder, sshd, random.Random(seed)).run(faults)


class _Trial:
    def __init__(self, folder, sshd, rng):
        self._sshd, self._rng = sshd, rng
        self._dataset = folder / "data"
        self._env = {"XDG_STATE_HOME": str(folder / "state"), "TMPDIR": str(folder)}
        self._hosts = sshd.hosts(HOSTS, replay=recording(folder / "dies.json", DIES, replicates=REPLICATES))
        job, inventory = write_job(folder, *STEPS), write_inventory(folder, *self._hosts)
        self._new_run = ["run", job, "-i", inventory, "--ssh-config", sshd.ssh_config, "--fanout", 2]
        self._stored = {name: set() for name in ROW_KEYS}
        self._runs = set()

    def run(self, faults):
        began = time.monotonic()
        finished = self._attempt(self._new_run, None, 0)[0]
        assert finished
        # Delays are drawn up to half of an undisturbed run, so that most campaigns are struck several times.
        span = (time.monotonic() - began) / 2
        struck, order = Counter(), []
        while struck.total() < faults:
            order = order or self._rng.sample(FAULTS, len(FAULTS))
            command = self._new_run if finished else ["resume"]
            finished, hit = self._attempt(command, order[-1], self._rng.uniform(0, span))
            if hit:
                struck[order.pop()] += 1
            # The machine's load changes. Shrinking on a miss keeps the delays within the length of a run.
            span *= 1.03 if hit else 0.8
            assert span > 0.001, f"{order[-1]} never strikes"
        assert finished or self._attempt(["resume"], None, 0)[0]
        return {
            "faults": dict(struck),
            "campaigns": len(self._runs),
            "units": len(self._runs) * len(self._owed()),
        }

    def _attempt(self, command, fault, delay):
        """Whether the campaign finished, and whether the fault found something to strike."""
        with started(*command, "--dataset", self._dataset, env=self._env) as controller:
            self._runs.add(controller.stderr.readline().partition(":")[0])
            time.sleep(delay)
            family = descendants(controller.pid)
            hit = fault and self._strike(fault, controller)
            said = "".join(controller.communicate())
        assert "Traceback" not in said, said
        # A signal may also arrive when the work is done and Python is on its way out.
        allowed = {"interrupt": (130, -signal.SIGINT), "kill": (-9,), "kill-on-write": (-9,)}.get(fault, ())
        assert controller.returncode in (0, *allowed), (fault, controller.returncode, said)
        wait_until(lambda: all(is_gone(process.pid) for process in family) and not self._sshd.processes())
        self._check(finished=controller.returncode == 0)
        stopped = controller.returncode != 0
        return not stopped, stopped if allowed else hit

    def _strike(self, fault, controller):
        files = self._result_files()
        while controller.poll() is None:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if fault in ("kill", "interrupt") or (
                    fault == "kill-on-write" and self._result_files() > files
                ):
                    os.killpg(controller.pid, signal.SIGINT if fault == "interrupt" else signal.SIGKILL)
                    return True
                if victims := self._victims(fault, controller):
                    self._rng.choice(victims).kill()
                    return True
            time.sleep(0.001)
        return False

    def _victims(self, fault, controller):
        if fault == "lost-worker":
            return descendants(controller.pid, "ray::_shard")
        if fault == "dropped-connection":
            # The process that holds a logged-in connection.
            return descendants(self._sshd.process.pid, "@notty")
        return []

    def _result_files(self):
        return sum(1 for name in ROW_KEYS for _ in (self._dataset / name).rglob("*.parquet"))

    def _owed(self):
        on_gpus = [(uuid_of(die), number) for die in DIES for number in range(REPLICATES)]
        return [
            unit_id(host.name, index, *unit)
            for host in self._hosts
            for index, step in enumerate(STEPS)
            for unit in (on_gpus if step is ACTIVE else [(None, 0)])
        ]

    def _check(self, finished):
        for path in self._dataset.rglob("*.parquet"):
            pq.ParquetFile(path).read()
        for name, key in ROW_KEYS.items():
            rows = table(self._dataset, name)
            now = Counter(map(tuple, rows[key].values)) if len(rows) else Counter()
            assert set(now.values()) <= {1}, f"a row of {name} is doubled"
            assert self._stored[name] <= now.keys(), f"a row of {name} is lost"
            self._stored[name] = set(now)
        if finished:
            owed = Counter((run_id, unit) for run_id in self._runs for unit in self._owed())
            units = table(self._dataset, "units")
            assert Counter(map(tuple, units[units["status"] == "ok"][["run_id", "unit_id"]].values)) == owed
            assert {row[:2] for rows in self._stored.values() for row in rows} == owed.keys()
