"""The dies that earlier runs found, each as it was last measured beyond dispute."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from fleet.analysis.verdicts.columns import listed
from fleet.analysis.verdicts.templates import Template
from fleet.dies.die import Die, Place
from fleet.dies.sightings import read_templates
from fleet.records import Row
from fleet.store.arrays import array, to_rows
from fleet.store.dataset import Dataset
from fleet.store.partitions import run_order

_OF_DIE = ["gpu_uuid", "model", "serial", "pci_id", "run_id", "boot", "measured_at"]
COLUMNS = [*_OF_DIE, "host", "machine", "source", "found_id", "die_id", "verdict"]


class Memory:
    """Takes in the verdicts of `runs`, oldest first. Its size follows the dies, not the runs."""

    def __init__(self, store: Dataset) -> None:
        self.runs: set[str] = set()
        self._store = store
        self._first: dict[str, str] = {}
        self._dies: dict[str, Die] = {}
        self._sittings: dict[str, dict[tuple, list[Template]]] = {}

    def take_in(self, run_ids: Sequence[str], verdicts: pa.Table) -> None:
        self.runs.update(run_ids)
        if not verdicts:
            return
        found, answers, runs = (listed(verdicts[name]) for name in ("found_id", "verdict", "run_id"))
        order = {run: run_order(run) for run in run_ids}
        undisputed = [at for at, answer in enumerate(answers) if found[at] and answer in ("same", "new")]
        latest = {found[at]: at for at in sorted(undisputed, key=lambda at: order[runs[at]])}
        self._first |= {found[at]: runs[at] for at in undisputed if answers[at] == "new"}
        in_order = sorted(latest.values(), key=lambda at: order[runs[at]])
        for row in to_rows(verdicts.take(array(in_order, pa.int64()))):
            self._dies.pop(row["found_id"], None)
            self._dies[row["found_id"]] = self._die(row)
        self._sittings.clear()

    def dies(self) -> list[Die]:
        """Oldest first. `enrolled` says whether each was so at the time."""
        return list(self._dies.values())

    def _die(self, row: Row) -> Die:
        return Die(
            **{name: row[name] for name in _OF_DIE},
            die_id=row["found_id"],
            label=row["gpu_uuid"],
            place=Place(row["host"], row["machine"]),
            replayed=row["source"] == "replayed",
            enrolled=bool(row["die_id"]),
            first_run_id=self._first.get(row["found_id"]),
            load=partial(self._templates, row["run_id"], row["host"], row["gpu_uuid"], row["boot"]),
        )

    def _templates(self, *sitting: str) -> list[Template]:
        if (run_id := sitting[0]) not in self._sittings:
            self._sittings[run_id] = defaultdict(list)
            for each in read_templates(self._store, run_id):
                if not each.impairment:
                    self._sittings[run_id][each.sitting].append(each)
        return self._sittings[run_id][sitting]
