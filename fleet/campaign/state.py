"""A run's private folder on the controller: its plan, its options, its journal and its lock."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fleet.campaign.journal import Journal, saving_state
from fleet.errors import InputError
from fleet.files import sync_folder, try_lock, write_whole
from fleet.locations import state_folder
from fleet.records import Host, Job, Plan, Probe, ProbeStep, RebootStep, Restart

# `fleet status` holds the lock for an instant, and that must not turn a resume away.
LOCK_PATIENCE_SECONDS = 1


@dataclass(frozen=True)
class Options:
    """All that `resume` needs besides the plan."""

    dataset: str
    folder: str
    visible_devices: str | None
    ssh_config: str | None
    accept_new: bool
    ray_address: str | None
    use_ray: bool
    allow_busy: bool
    allow_patch: bool
    fanout: int


def dump_plan(plan: Plan) -> str:
    return json.dumps(asdict(plan))


def load_plan(text: str) -> Plan:
    def step(fields: dict[str, Any]) -> ProbeStep | RebootStep:
        if "probe" not in fields:
            return RebootStep(**fields)
        return ProbeStep(**{**fields, "probe": Probe(**fields["probe"])})

    def host(fields: dict[str, Any]) -> Host:
        reboot = fields["reboot"] and Restart(**fields["reboot"])
        return Host(**{**fields, "groups": tuple(fields["groups"]), "reboot": reboot})

    saved = json.loads(text)
    return Plan(
        Job(saved["job"]["name"], tuple(map(step, saved["job"]["steps"]))), tuple(map(host, saved["hosts"]))
    )


def saved_runs() -> list["RunState"]:
    """Newest first."""
    paths = state_folder("runs").glob("*/options.json")
    return [RunState(run_id) for run_id in sorted((path.parent.name for path in paths), reverse=True)]


class RunState:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        with saving_state(Path("$XDG_STATE_HOME")):
            self._folder = state_folder("runs") / run_id

    def create(self, plan: Plan, options: Options) -> None:
        """Call under `driving`. The run exists once options.json does, which comes last and whole."""
        files = {"plan.json": dump_plan(plan), "journal": "", "options.json": json.dumps(asdict(options))}
        with saving_state(self._folder):
            for name, text in files.items():
                write_whole(self._folder / name, text)
            sync_folder(self._folder.parent)

    def plan(self) -> Plan:
        with self._reading():
            return load_plan((self._folder / "plan.json").read_text())

    def options(self) -> Options:
        with self._reading():
            return Options(**json.loads((self._folder / "options.json").read_text()))

    def journal(self) -> Journal:
        with self._reading():
            return Journal(self._folder / "journal")

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Be the one process that drives this run. The kernel frees the lock however that process ends."""
        with saving_state(self._folder):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            lock = (self._folder / "lock").open("a")
        with lock:
            deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
            while not try_lock(lock, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise InputError(
                        "run-in-progress",
                        f"Another process is still driving {self.run_id}.",
                        "Follow it with `fleet status`, or stop it first.",
                    )
                time.sleep(0.05)
            yield

    def is_running(self) -> bool:
        with self._reading(), (self._folder / "lock").open() as lock:
            return not try_lock(lock, fcntl.LOCK_SH)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                "state-damaged",
                f"The saved state in {self._folder} cannot be read: {error}",
                "Delete that folder and start a new run. The results so far stay in the dataset.",
            ) from None
