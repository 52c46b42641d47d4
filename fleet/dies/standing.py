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
from fleet.dies.raising import shared_subject, subject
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
        # Each GPU's and die's latest row, the runs that settled each GPU, and the last to reach each host.
        gpus: dict[tuple, int] = {}
        found: dict[str, int] = {}
        self._measured: dict[tuple, set[int]] = defaultdict(set)
        self._reached: dict[tuple, int] = {}
        self._whole: dict[tuple, set[int]] = defaultdict(set)
        for at in sorted(range(len(sittings)), key=lambda at: rank[sittings[at].run_id]):
            run_id, host, machine, uuid, partial, verdict, die_id = sittings[at]
            gpus[host, machine, uuid], self._reached[host, machine] = at, rank[run_id]
            if die_id:
                found[die_id] = at
            if verdict != "inconclusive":
                self._measured[host, machine, uuid].add(rank[run_id])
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
        self._words = read_settled(account.history) if suspects else {}
        self._settled = {shared_subject("suspect", pair) for pair in self._words}
        self.shown = {_gpu(row): row for row in self._still_shown()}
        self._parties: dict[tuple, set[tuple]] = defaultdict(set)
        for each in self.incidents:
            self._parties[each.run_id, each.subject].add(_gpu(vars(each)))
        self.incidents += self._watched_since()
        self.matters = self._matters()
        self._failures: dict[str | None, list[Incident]] = defaultdict(list)
        for each in (matter.incident for matter in reversed(self.matters) if matter.open):
            if each.kind == "unchecked":
                self._failures[each.host].append(each)

    def _still_shown(self) -> list[Row]:
        """The latest verdict row of each GPU that its host still showed when last seen whole."""
        return [
            row
            for row in self.gpus
            if not self._is_gone(
                Place(row["host"], row["machine"]), row["gpu_uuid"], self._rank[row["run_id"]]
            )
        ]

    def present(self) -> list[Row]:
        """Those that are shown, but for a die that has since been found elsewhere, as at a new address."""
        return [
            row for row in self.shown.values() if not self._is_found_after(row["found_id"], row["run_id"])
        ]

    def failure_of(self, die: Die) -> Incident | None:
        """The open `unchecked` incident that hides a die: of its GPU, its host, or a nameless GPU."""
        seen = self.found.get(die.die_id)
        host, uuid = (seen["host"], seen["gpu_uuid"]) if seen else (die.place.host, die.gpu_uuid)
        last_found = self._rank[seen["run_id"]] if seen else -1
        hiding = (
            each
            for each in self._failures[host]
            if each.gpu_uuid == uuid or (not each.die_id and self._rank[each.run_id] > last_found)
        )
        return next(hiding, None)

    def _is_found_after(self, die_id: str | None, run_id: str) -> bool:
        seen = self.found.get(die_id)
        return bool(seen and self._rank[seen["run_id"]] > self._rank[run_id])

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
            return self._reached.get(place, -1) <= run and not self._is_vacated(incident)
        gpu, parties = (*place, incident.gpu_uuid), self._parties[incident.run_id, incident.subject]
        remaining = {each for each in parties if each in self.shown}
        if len(remaining) < 2 <= len(parties):
            return False
        if max(self._measured[gpu], default=-1) <= run:
            return not self._is_gone(place, incident.gpu_uuid, run)
        if gpu not in self.shown:
            return False
        if incident.kind == "unknown":
            # A census or a schedule may since have passed it, since they expect strangers.
            return self.shown[gpu]["found_id"] not in self._dies
        # GPUs that were each checked again, but never together, may still be one die.
        later = [{each for each in self._measured[party] if each > run} for party in remaining]
        return len(later) > 1 and all(later) and not set.intersection(*later)

    def _is_vacated(self, incident: Incident) -> bool:
        """Whether all the dies of a host that was not reached have since been retired, or found elsewhere."""
        place, when = Place(incident.host, incident.machine), incident.measured_at
        retired = {die_id: die.retired_at for die_id, die in self._dies.items() if die.retired_at}
        own = {die_id for die_id, die in self._dies.items() if die.place == place}
        own |= {row["found_id"] for gpu, row in self.shown.items() if gpu[:2] == place}
        own -= {die_id for die_id, at in retired.items() if not when or at < when}
        return bool(own) and all(
            each in retired or self._is_found_after(each, incident.run_id) for each in own
        )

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
        if incident.kind == "suspect":
            names = (incident.host, incident.gpu_uuid or ""), (die.place.host, die.gpu_uuid)
            word = self._words.get(frozenset(names))
            return bool(word and word.clears(die))
        has_left = bool(die.retired_at) or self._is_found_after(die.die_id, incident.run_id)
        return incident.kind in ("missing", "unchecked") and has_left


def _gpu(row: Row) -> tuple:
    return row["host"], row["machine"], row["gpu_uuid"]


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
