"""Where a command's fingerprints come from: stored runs, or hosts measured now."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleet.campaign.progress.summary import fold
from fleet.dies.account import Account
from fleet.dies.die import Die
from fleet.dies.following_up import follow_up
from fleet.dies.judgement import Judgement, Question
from fleet.dies.measuring import TUNED, UNWRITABLE, Live, Runs
from fleet.dies.sightings import read_sighting
from fleet.errors import InputError, StoreError
from fleet.store.dataset import Dataset


class Inquiry:
    """Stored runs if any are named, and otherwise the hosts. Given both, the hosts serve to settle doubts."""

    def __init__(self, dataset: str | Path, run: Runs, live: Live | None) -> None:
        self.account = Account(Dataset(dataset))
        self._run, self._live = run, live
        self._scratch: tempfile.TemporaryDirectory | None = None

    def judged(
        self,
        question: Question,
        dies: Sequence[Die] | None = None,
        *,
        replicates: int = 1,
        protocol: str = TUNED,
        also_doubted: Callable[[Judgement], set[str]] = lambda _: set(),
    ) -> list[Judgement]:
        """A judgement of each run, none of them stored yet."""
        store = self.account.store
        run_ids = store.named_runs(self._run) or [self._measure(replicates, protocol)]
        source = Dataset(self._scratch.name) if self._scratch else store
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
            "read_only": bool(self._scratch)
            or any(each.run_id in self.account.unstored for each in sightings),
            "judgements": judgements,
        }

    def keep(self, judgements: Sequence[Judgement], only_adding: bool = False) -> None:
        for judgement in () if self._scratch else judgements:
            self.account.keep(judgement, only_adding)

    def _measure(self, replicates: int, protocol: str) -> str:
        assert self._live
        try:
            return self._live.measure(replicates, protocol)
        except StoreError as error:
            # Enrolments can be checked against a dataset that cannot be written to.
            if error.code not in UNWRITABLE or replicates > 1 or not self.account.store.storage.exists():
                raise
        self._scratch = tempfile.TemporaryDirectory(prefix="fleet-check-")
        self._live = replace(self._live, dataset=self._scratch.name)
        return self._live.measure(replicates, protocol)
