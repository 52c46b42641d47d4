"""Where a command's fingerprints come from: stored runs, or hosts measured now."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from fleet.campaign.events import OnEvent
from fleet.campaign.options import Options
from fleet.campaign.progress.summary import fold
from fleet.dies.account import UNWRITABLE, Account
from fleet.dies.die import Die
from fleet.dies.following_up import Live, fingerprint_job, follow_up
from fleet.dies.judgement import Judgement, Question
from fleet.dies.sightings import read_sighting
from fleet.errors import InputError, StoreError
from fleet.planning.hosts import select_hosts
from fleet.store.dataset import Dataset

if TYPE_CHECKING:
    from fleet.transport.connect import ConfirmKeys

Runs = str | Sequence[str] | None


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


class Inquiry:
    """Stored runs if any are named, and otherwise the hosts. Given both, the hosts serve to settle doubts."""

    def __init__(self, dataset: str | Path, run: Runs, hosts: Sequence[str], reach: Reach) -> None:
        self.account = Account(Dataset(dataset))
        self._run = run
        self._scratch: tempfile.TemporaryDirectory | None = None
        given: dict[str, Any] = dict(reach)
        inventory, limit = given.pop("inventory", None), given.pop("limit", None)
        confirm_keys, on_event = given.pop("confirm_keys", None), given.pop("on_event", None)
        options, self._live = Options(**given), None
        if hosts or inventory or not run:
            chosen = select_hosts(hosts, Path(inventory) if inventory else None, limit)
            self._live = Live(self.account.store, chosen, options, confirm_keys, on_event)
        elif limit:
            hint = "Leave it out: --run judges all the run's hosts."
            raise InputError(
                "bad-option", "--limit chooses among the hosts to measure, and none is given.", hint
            )

    def judged(
        self,
        question: Question,
        dies: Sequence[Die] | None = None,
        *,
        replicates: int = 1,
        protocol: str = "tuned",
        also_doubted: Callable[[Judgement], set[str]] = lambda _: set(),
    ) -> list[Judgement]:
        """A judgement of each run, none of them stored yet."""
        store = self.account.store
        run_ids = store.named_runs(self._run) or [self._measure(replicates, protocol)]
        source = self._live.store if self._live else store
        sightings = [read_sighting(source, run_id) for run_id in dict.fromkeys(run_ids)]
        if self._run and (empty := [each.run_id for each in sightings if not each.is_check]):
            raise InputError(
                "no-fingerprints",
                f"The run {empty[0]} has no fingerprints.",
                "Name a run of the `active` job.",
            )
        return [follow_up(self.account, each, question, self._live, dies, also_doubted) for each in sightings]

    def facts(self, judgements: Sequence[Judgement]) -> dict[str, Any]:
        """The fields that every answer has, but for its incidents."""
        if self._scratch:
            self._scratch.cleanup()
        sightings = [each.sighting for each in judgements]
        return {
            "run_ids": [each.run_id for each in sightings],
            "failures": list(fold(failure for each in sightings for failure in each.failures)),
            "replayed": any(each.replayed for each in sightings),
            "skipped": [each.summary() for each in self.account.history.skipped],
            "read_only": bool(self._scratch or self.account.unstored),
            "judgements": judgements,
        }

    def keep(self, judgements: Sequence[Judgement]) -> None:
        for judgement in () if self._scratch else judgements:
            self.account.keep(judgement)

    def _measure(self, replicates: int, protocol: str) -> str:
        assert self._live
        job = fingerprint_job(replicates, protocol)
        try:
            return self._live.measure(job)
        except StoreError as error:
            # Enrolments can be checked against a dataset that cannot be written to.
            if error.code not in UNWRITABLE or replicates > 1 or not self.account.store.storage.exists():
                raise
        self._scratch = tempfile.TemporaryDirectory(prefix="fleet-check-")
        self._live = replace(self._live, store=Dataset(self._scratch.name))
        return self._live.measure(job)
