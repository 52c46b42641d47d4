"""How things stand after a span of runs: what was last seen, and which incidents are still open."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from fleet.analysis.verdicts.columns import listed
from fleet.dies import wording
from fleet.dies.account import Account
from fleet.dies.die import Die, Place
from fleet.dies.incidents import Incident
from fleet.dies.raising import pair_subject, subject
from fleet.dies.rows import Record, incidents_of
from fleet.dies.settled import read_settled
from fleet.records import Row
from fleet.store.arrays import array, to_rows
from fleet.store.partitions import run_order

COLUMNS = [
    *("host", "machine", "groups", "partial", "source", "measured_at"),
    *("gpu_uuid", "serial", "pci_id", "model", "verdict", "found_id"),
]


_OF_INCIDENT = ("run_id", "host", "machine", "gpu_uuid", "serial", "pci_id", "measured_at")


class _Sitting(NamedTuple):
    run_id: str
    host: str | None
    machine: str | None
    gpu_uuid: str
    partial: bool
    verdict: str
    found_id: str | None


@dataclass(frozen=True)
class Matter:
    """One subject, as its latest `incident` puts it. A later check or the account can end it."""

    incident: Incident
    first_at: datetime | None
    runs: int
    open: bool


class Standing:
    """`gpus` has the latest verdict row of each GPU, and `found` the latest in which each die was found."""

    def __init__(self, account: Account, record: Record) -> None:
        verdicts = record["verdicts"]
        self.incidents = sorted(incidents_of(record["incidents"]), key=lambda each: run_order(each.run_id))
        sittings = list(
            map(_Sitting._make, zip(*(listed(verdicts[name]) for name in _Sitting._fields), strict=True))
        )
        runs = {*(each.run_id for each in sittings), *(each.run_id for each in self.incidents)}
        rank = self._rank = {run: number for number, run in enumerate(sorted(runs, key=run_order))}
        # The latest row of each GPU and die, and the latest run that settled each GPU or reached each host.
        gpus: dict[tuple, int] = {}
        found: dict[str, int] = {}
        self._measured: dict[tuple, int] = {}
        self._reached: dict[tuple, int] = {}
        self._whole: dict[tuple, set[int]] = defaultdict(set)
        for at in sorted(range(len(sittings)), key=lambda at: rank[sittings[at].run_id]):
            run_id, host, machine, uuid, partial, verdict, die_id = sittings[at]
            gpus[host, machine, uuid], self._reached[host, machine] = at, rank[run_id]
            if die_id:
                found[die_id] = at
            if verdict != "inconclusive":
                self._measured[host, machine, uuid] = rank[run_id]
            if not partial:
                self._whole[host, machine].add(rank[run_id])
        self.gpus = _taken(verdicts, gpus.values())
        self.found = {row["found_id"]: row for row in _taken(verdicts, found.values())}
        self._blind = {
            (rank[each.run_id], each.host, each.gpu_uuid)
            for each in self.incidents
            if each.kind in ("unchecked", "doubtful")
        }
        self._dies = {die.die_id: die for die in account.register.dies}
        suspects = any(each.kind == "suspect" for each in self.incidents)
        self._settled = {pair_subject(*pair) for pair in read_settled(account.history)} if suspects else set()
        self.incidents += self._watched_since()
        self.matters = self._matters()

    def present(self) -> list[Row]:
        """The latest verdict row of each GPU that its host still showed when last seen whole."""
        return [
            row
            for row in self.gpus
            if not self._is_gone(
                Place(row["host"], row["machine"]), row["gpu_uuid"], self._rank[row["run_id"]]
            )
        ]

    def _watched_since(self) -> list[Incident]:
        """The dies that are still in place, and were put on the watch list after their last check."""
        told = {(each.run_id, each.die_id) for each in self.incidents if each.kind == "watched"}
        found = []
        for row in self.present():
            die, when = self._dies.get(row["found_id"]), row["measured_at"]
            if not (die and die.watch) or (row["run_id"], die.die_id) in told:
                continue
            if not (die.retired_at and when and die.retired_at > when):
                card = wording.card(*(row[name] for name in ("host", "pci_id", "serial", "gpu_uuid")))
                found.append(
                    Incident(
                        **{name: row[name] for name in _OF_INCIDENT},
                        kind="watched",
                        die_id=die.die_id,
                        label=die.label,
                        message=wording.watched(card, row["gpu_uuid"], die, ()),
                        subject=subject(
                            "watched", Place(row["host"], row["machine"]), row["gpu_uuid"], die.die_id
                        ),
                    )
                )
        return found

    def _matters(self) -> list[Matter]:
        subjects: dict[tuple, list[Incident]] = defaultdict(list)
        for each in self.incidents:
            subjects[each.subject, each.kind, each.host, each.gpu_uuid].append(each)
        return [
            Matter(
                all_[-1], all_[0].measured_at, len({each.run_id for each in all_}), self._is_open(all_[-1])
            )
            for all_ in subjects.values()
        ]

    def _is_open(self, incident: Incident) -> bool:
        place, run = Place(incident.host, incident.machine), self._rank[incident.run_id]
        if incident.status == 0 or incident.subject in self._settled or self._is_accepted(incident):
            return False
        if incident.gpu_uuid is None:
            return self._reached.get(place, -1) <= run
        if self._measured.get((*place, incident.gpu_uuid), -1) > run:
            return False
        return not self._is_gone(place, incident.gpu_uuid, run)

    def _is_gone(self, place: Place, uuid: str, since: int) -> bool:
        """Whether a later run saw the whole host, with no doubt that could hide this GPU."""
        later = (run for run in self._whole[place] if run > since and place.host)
        return any(
            self._blind.isdisjoint({(run, place.host, uuid), (run, place.host, None)}) for run in later
        )

    def _is_accepted(self, incident: Incident) -> bool:
        if not (die := self._dies.get(incident.die_id or "")):
            return False
        if incident.kind == "watched":
            return not die.watch
        seen = self.found.get(die.die_id)
        elsewhere = seen and self._rank[seen["run_id"]] > self._rank[incident.run_id]
        return incident.kind == "missing" and bool(die.retired_at or elsewhere)


def _taken(rows: pa.Table, indices: Collection[int]) -> list[Row]:
    return to_rows(rows.take(array(list(indices), pa.int64())))


def last_checked(account: Account, dies: Sequence[Die], until: datetime | None) -> dict[str, datetime | None]:
    """When each die was last found, by the stored verdicts or else by its enrolment."""
    times = {die.die_id: die.measured_at for die in dies}
    if dies:
        for row in account.history.rows(
            "verdicts", ["found_id", "measured_at"], found_id=list(times), until=until
        ):
            times[row["found_id"]] = max(
                filter(None, (times[row["found_id"]], row["measured_at"])), default=None
            )
    return times
