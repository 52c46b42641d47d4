"""Campaigns over every route and both engines, under seeded faults, checked after every attempt."""

import itertools
import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from fleet.planning.units import unit_id
from fleet.records import Host
from tests.rig.campaigns import is_gone, started, table, write_inventory, write_job
from tests.rig.cluster import Cluster
from tests.rig.gpus import recording, uuid_of
from tests.rig.sshd import Sshd, wait_until

HOSTS_OF_A_ROUTE, DIES, REPLICATES = 4, (1, 2), 3
ACTIVE = {"probe": "active", "replicates": REPLICATES}
STEPS = (ACTIVE, "config", ACTIVE)
ROW_KEYS = {"fingerprints": ["unit_id", "channel", "epoch"], "hosts": ["unit_id"], "scopes": ["host", "step"]}

ROUTES = ("local", "command", "paramiko", "ssh", "ray", "from")
# The exit statuses that each may cause. A signal can also arrive when Python is already on its way out.
FATAL = {"kill": {-9}, "kill-on-write": {-9}, "interrupt": {130, -signal.SIGINT}, "lost-ray": {2}}
FAULTS = (*FATAL, "lost-worker", "lost-relay", *(f"dropped-{route}" for route in ROUTES))
# Whether Ray's workers reach the hosts, and whether there is a cluster with the last two routes.
SETUPS = ((True, True), (False, False), (True, False), (False, True))
DROPS_IN_AN_ATTEMPT = 8
LEAD = 1


def survive(folder, faults, seed, setups=SETUPS, enough=lambda _: True):
    """Run and resume campaigns until so many faults have struck. Returns their counts, and the campaigns'."""
    with ExitStack() as stack:
        trial = _Trial(folder, stack, random.Random(seed))
        for number, setup in enumerate(itertools.cycle(setups), 1):
            trial.campaign(*setup)
            if trial.struck.total() >= faults and enough(trial.struck):
                return {
                    "faults": trial.struck,
                    "engines": trial.engines,
                    "campaigns": number,
                    "units": trial.units,
                }
    return None


def _family(pid):
    """Each descendant's id and command line. psutil would read every process of the machine."""
    for listing in _quietly(lambda: list(Path(f"/proc/{pid}/task").glob("*/children"))):
        for child in _quietly(listing.read_text).split():
            yield int(child), _quietly(Path(f"/proc/{child}/cmdline").read_text)
            yield from _family(child)


def _quietly(read):
    try:
        return read()
    except OSError:
        return ""


class _Trial:
    def __init__(self, folder, stack, rng):
        self.struck, self.engines, self.units = Counter(), Counter(), 0
        self._folder, self._rng = folder, rng
        self._dataset = folder / "data"
        self._servers = {
            route: stack.enter_context(Sshd(folder / route)) for route in ("paramiko", "ssh", "from")
        }
        self._cluster = stack.enter_context(Cluster(folder / "cluster"))
        self._cluster.add_node("site")
        self._env = {"XDG_STATE_HOME": str(folder / "state"), **self._cluster.env}
        self._config = folder / "ssh_config"
        self._config.write_text(
            "".join(
                server.ssh_config.read_text().replace("Host *", f"Host {route}*\n  HostName 127.0.0.1")
                for route, server in self._servers.items()
            )
            + "Host ssh*\n  KexAlgorithms curve25519-sha256\n"
        )
        self._tape = recording(folder / "dies.json", DIES, replicates=REPLICATES)

    def _host(self, route, number):
        name = f"{route}{number}"
        if route in self._servers:
            host = replace(self._servers[route].host(), name=name, address=None)
            return (
                replace(host, from_node="site", options=("-F", str(self._config)))
                if route == "from"
                else host
            )
        # The variable tells this route's agents from the local ones.
        fields = {"command": {"command": ("env", "BY_COMMAND=1")}, "ray": {"address": "site"}}
        return Host(name, via=route, **fields.get(route, {}))

    def campaign(self, in_workers, has_cluster):
        routes = ROUTES if has_cluster else ROUTES[:-2]
        hosts = [
            replace(self._host(route, n), replay=self._tape)
            for n in range(HOSTS_OF_A_ROUTE)
            for route in routes
        ]
        command = ["run", write_job(self._folder, *STEPS), "-i", write_inventory(self._folder, *hosts)]
        command += ["--ssh-config", self._config, "--fanout", 6, "--ray" if in_workers else "--no-ray"]
        command += ["--ray-address", self._cluster.address] * has_cluster
        passing = (
            [f"dropped-{route}" for route in routes]
            + ["lost-worker"] * in_workers
            + ["lost-relay"] * has_cluster
        )
        fatal = [fault for fault in FATAL if fault != "lost-ray" or in_workers or has_cluster]

        shutil.rmtree(self._dataset, ignore_errors=True)
        self._stored = {name: set() for name in ROW_KEYS}
        before = self.struck.total()
        # Each fatal fault gets one attempt. Later attempts meet fewer drops, so that the campaign ends.
        for attempt, fault in enumerate(itertools.chain(self._rng.sample(fatal, len(fatal)), [None] * 20)):
            drops = max(0, DROPS_IN_AN_ATTEMPT - 2 * max(0, attempt - len(fatal)))
            if self._attempt(["resume"] if attempt else command, passing, drops, fault):
                break
        self._check_finished(hosts)
        self.engines["ray" if in_workers else "in process"] += self.struck.total() - before

    def _attempt(self, command, passing, drops, fatal):
        """Whether the campaign finished."""
        with started(*command, "--dataset", self._dataset, env=self._env) as controller:
            said = controller.stderr.readline()
            family, files = {}, self._result_files()
            drops = self._rng.randint(0, drops) if fatal else drops
            while controller.poll() is None:
                time.sleep(self._rng.uniform(0, 0.06))
                family |= dict(_family(controller.pid))
                if drops:
                    drops -= self._drop(passing, controller)
                elif fatal and self._end(fatal, controller, files):
                    break
            said += "".join(controller.communicate())
        assert "Traceback" not in said, said
        assert controller.returncode in {0, 3, *FATAL.get(fatal, ())}, (fatal, controller.returncode, said)
        if controller.returncode not in (0, 3):
            self.struck[fatal] += 1
        left = [
            *family,
            *(pid for route in ROUTES[2:] for pid in self._victims(f"dropped-{route}", controller)),
        ]
        wait_until(lambda: all(map(is_gone, left)))
        self._check_rows()
        return controller.returncode == 0

    def _drop(self, faults, controller):
        """Strikes with the rarest fault so far that finds a victim."""
        for fault in sorted(faults, key=lambda fault: self.struck[fault] * (8 if "lost" in fault else 1)):
            # Ray's faults cut many connections, and cost a new worker.
            if "lost" in fault and self.struck[fault] * 40 > self.struck.total():
                continue
            # The routes that start slowly must get their turn too.
            if self.struck[fault] > LEAD + min(self.struck[each] for each in faults if "dropped" in each):
                continue
            if self._kill(self._victims(fault, controller)):
                self.struck[fault] += 1
                return True
        return False

    def _end(self, fault, controller, files):
        if fault == "lost-ray":
            return self._kill(self._victims(fault, controller))
        while fault == "kill-on-write" and controller.poll() is None and self._result_files() == files:
            time.sleep(0.001)
        with suppress(ProcessLookupError):
            os.killpg(controller.pid, signal.SIGINT if fault == "interrupt" else signal.SIGKILL)
        return True

    def _kill(self, victims):
        with suppress(ProcessLookupError, IndexError):
            os.kill(self._rng.choice(victims), signal.SIGKILL)
            return True
        return False

    def _victims(self, fault, controller):
        def named(word, *roots):
            return [pid for root in roots for pid, line in _family(root) if word in line]

        route, head, site = fault.removeprefix("dropped-"), *map(self._cluster.pid, ("head", "site"))
        if route in self._servers:
            # The process that holds a logged-in connection.
            return named("@notty", self._servers[route].process.pid)
        if route in ("local", "command"):
            agents = named("fleet_agent", controller.pid, head)
            return [
                pid
                for pid in agents
                if (route == "command")
                == (b"BY_COMMAND" in (_quietly(Path(f"/proc/{pid}/environ").read_bytes) or b""))
            ]
        word, *roots = {
            "ray": ("fleet_agent", site),
            "lost-worker": ("ray::shard", controller.pid, head),
            "lost-relay": ("ray::Commands", site),
            "lost-ray": ("fleet.campaign.ray.driver", controller.pid),
        }[route]
        return named(word, *roots)

    def _result_files(self):
        return sum(1 for name in ("fingerprints", "hosts") for _ in (self._dataset / name).rglob("*.parquet"))

    def _check_rows(self):
        for path in self._dataset.rglob("*.parquet"):
            pq.ParquetFile(path).read()
        for name, key in ROW_KEYS.items():
            rows = table(self._dataset, name)
            now = Counter(map(tuple, rows[key].values)) if len(rows) else Counter()
            assert set(now.values()) <= {1}, f"a row of {name} is doubled"
            assert self._stored[name] <= now.keys(), f"a row of {name} is lost"
            self._stored[name] = set(now)

    def _check_finished(self, hosts):
        on_gpus = [(uuid_of(die), number) for die in DIES for number in range(REPLICATES)]
        owed = Counter(
            unit_id(host.name, index, *unit)
            for host in hosts
            for index, step in enumerate(STEPS)
            for unit in (on_gpus if step is ACTIVE else [(None, 0)])
        )
        units = table(self._dataset, "units")
        assert Counter(units[units["status"] == "ok"]["unit_id"]) == owed
        assert {row[0] for name in ("fingerprints", "hosts") for row in self._stored[name]} == owed.keys()
        assert len(self._stored["scopes"]) == len(hosts) * len(STEPS)
        self.units += len(owed)
