"""The hosts that a check can measure now. This loads neither NumPy nor Arrow, so a GPU can start first."""

import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from fleet.campaign import runs
from fleet.campaign.events import Event, OnEvent, RunStarted
from fleet.campaign.options import Options
from fleet.campaign.progress.summary import RunSummary
from fleet.errors import InputError, StoreError
from fleet.planning.hosts import select_hosts
from fleet.planning.jobs import load_job
from fleet.records import Host, Job, Plan, ProbeStep
from fleet.store.addresses import local_folder
from fleet.transport.bundle import builtin_probes

if TYPE_CHECKING:
    from fleet.transport.connect import ConfirmKeys

Runs = str | Sequence[str] | None
TUNED, PUBLISHED, BOTH = "tuned", "published", "both"
UNWRITABLE = ("dataset-unwritable", "disk-full")
_NEEDED_NEXT = (
    "fleet.store.selection",
    "fleet.dies.checking",
    "fleet.reports.verdicts",
    "fleet.reports.terminal",
)


class Reach(TypedDict, total=False):
    """How to reach the hosts. Each is as in `fleet.run`."""

    inventory: str | Path | None
    limit: str | None
    ssh_config: str | Path | None
    accept_new: bool
    ray_address: str | None
    use_ray: bool | None
    allow_busy: bool
    confirm_keys: "ConfirmKeys | None"
    on_event: OnEvent | None


def fingerprint_job(replicates: int, protocol: str) -> Job:
    options = {"protocol": protocol, "channels": "verdict"}
    return load_job("active", builtin_probes(), replicates=replicates, options=options)


def protocol_for(each_has: Iterable[Collection[str]]) -> str:
    """What to measure with, so that all can be compared: dies or GPUs, each with these protocols."""
    needed = {all(name.startswith(PUBLISHED) for name in names) for names in each_has}
    return BOTH if len(needed) > 1 else PUBLISHED if needed == {True} else TUNED


@dataclass
class Live:
    """What is added to a run stays part of that run. `early` is one that was made by `start_early`."""

    dataset: str | Path
    hosts: Sequence[Host]
    options: Options
    confirm_keys: "ConfirmKeys | None" = None
    on_event: OnEvent | None = None
    early: str | None = field(default=None, init=False)

    def measure(self, replicates: int, protocol: str = TUNED) -> str:
        if self.early and protocol != TUNED:
            self.extend(self.early, fingerprint_job(replicates, PUBLISHED), self.hosts)
        return self.early or self._run(fingerprint_job(replicates, protocol), self.on_event)

    def start_early(self) -> None:
        """Take this machine's fingerprints while the code that will judge them is still loading."""
        folder = local_folder(self.dataset)
        if not (
            folder and (folder / "enrolments").is_dir() and all(host.via == "local" for host in self.hosts)
        ):
            return
        loading = threading.Thread(target=lambda: list(map(import_module, _NEEDED_NEXT)))

        def load_meanwhile(event: Event) -> None:
            if isinstance(event, RunStarted):
                loading.start()
            if self.on_event:
                self.on_event(event)

        try:
            self.early = self._run(fingerprint_job(1, TUNED), load_meanwhile)
        except StoreError as error:
            if error.code not in UNWRITABLE:
                raise

    def extend(
        self, run_id: str, job: Job, hosts: Sequence[Host], only: Collection[str] | None = None
    ) -> RunSummary:
        (step,) = job.steps
        assert isinstance(step, ProbeStep)
        told: dict[str, Any] = {"confirm_keys": self.confirm_keys, "on_event": self.on_event}
        return runs.extend(run_id, step, hosts, runs.opened(self.dataset), self.options, only=only, **told)

    def _run(self, job: Job, on_event: OnEvent | None) -> str:
        plan = Plan(job, tuple(self.hosts))
        return runs.run(
            plan, self.dataset, self.options, confirm_keys=self.confirm_keys, on_event=on_event
        ).run_id


def reachable(dataset: str | Path, run: Runs, hosts: Sequence[str], reach: Reach) -> Live | None:
    """With stored runs, only hosts that were named as well."""
    given: dict[str, Any] = dict(reach)
    inventory, limit = given.pop("inventory", None), given.pop("limit", None)
    confirm_keys, on_event = given.pop("confirm_keys", None), given.pop("on_event", None)
    options = Options(**given)
    if hosts or inventory or not run:
        chosen = select_hosts(hosts, Path(inventory) if inventory else None, limit)
        return Live(dataset, chosen, options, confirm_keys, on_event)
    if limit:
        hint = "Leave it out: --run judges all the run's hosts."
        raise InputError("bad-option", "--limit chooses among the hosts to measure, and none is given.", hint)
    return None
