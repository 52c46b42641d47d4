"""A die's life: every host, UUID, verdict and failure."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from fleet.dies.account import Account
from fleet.dies.die import Die
from fleet.dies.listing import standings
from fleet.dies.register import named
from fleet.dies.rows import Record, incidents_of
from fleet.dies.standing import COLUMNS, Standing
from fleet.records import Row
from fleet.reports.display import Displayed
from fleet.store.arrays import array, to_rows
from fleet.store.damage import Skipped
from fleet.store.units import still_failed
from fleet.text import plain

if TYPE_CHECKING:
    import pandas as pd

    from fleet.reports.document import Report

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Event:
    """`kind` is a verdict, an incident's kind, "failed", or a change of the account such as "enrolled"."""

    at: datetime | None
    kind: str
    host: str | None
    gpu_uuid: str | None
    run_id: str | None
    score: float | None = None
    text: str = ""


@dataclass(frozen=True)
class Stay:
    """An unbroken series of checks that found the die on one host under one UUID."""

    host: str | None
    gpu_uuid: str
    serial: str | None
    pci_id: str | None
    first_seen: datetime | None
    last_seen: datetime | None
    checks: int


@dataclass(frozen=True)
class Life(Displayed):
    """`die` has the columns of `fleet.dies()`."""

    die: Row
    stays: list[Stay]
    events: list[Event]
    skipped: list[Skipped]

    def to_dict(self) -> dict[str, Any]:
        document = plain(self)
        return document.pop("die") | document

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(map(vars, self.events))

    def report(self) -> "Report":
        from fleet.reports.dies import life_report

        return life_report(self)


def life(account: Account, name: str) -> Life:
    (die,) = named(account.register.required(), name)
    checked = account.checked_runs()
    record = account.record(checked, [*COLUMNS, "die_id", "score"])
    verdicts = record["verdicts"]
    own = array([die.die_id], pa.string())
    rows = to_rows(
        verdicts.filter(pc.or_(*(pc.is_in(verdicts[name], own) for name in ("die_id", "found_id"))))
    )
    rows.sort(key=lambda row: row["measured_at"] or _LONG_AGO)
    found = [row for row in rows if row["found_id"] == die.die_id]
    whereabouts = _Whereabouts(die, found)
    hosts = array(list({die.place.host, *(row["host"] for row in rows)}), pa.string())
    nearby = _of_hosts(record, hosts)

    events = [*_changes(account, die), *(_verdict(row, die) for row in rows)]
    sittings = {(row["run_id"], row["host"], row["gpu_uuid"]) for row in found}
    for each in incidents_of(nearby["incidents"]):
        failed = (
            each.kind == "unchecked"
            and not each.die_id
            and whereabouts.was(each.host, each.gpu_uuid, each.measured_at)
        )
        if failed or each.die_id == die.die_id or (each.run_id, each.host, each.gpu_uuid) in sittings:
            events.append(
                Event(
                    each.measured_at,
                    each.kind,
                    each.host,
                    each.gpu_uuid,
                    each.run_id,
                    text=each.message or "",
                )
            )
    others = {each["run_id"] for each in account.history.partitions("units")}.difference(checked)
    for row in still_failed(
        account.history.rows("units", run_id=others, host=hosts.to_pylist()) if others else ()
    ):
        if whereabouts.was(row["host"], row["gpu_uuid"], row["measured_at"]):
            text = f"[{row['error_code']}] {row['message'] or ''}"
            events.append(
                Event(row["measured_at"], "failed", row["host"], row["gpu_uuid"], row["run_id"], text=text)
            )
    # A matter between GPUs ends only by what became of them all.
    incidents = record["incidents"]
    shared = incidents.filter(pc.is_in(incidents["subject"], nearby["incidents"]["subject"]))
    concerned = array([*hosts.to_pylist(), *shared["host"].unique().to_pylist()], pa.string())
    ((_, listed),) = standings([die], Standing(account, _of_hosts(record, concerned)))
    return Life(
        listed | {"protocols": die.protocols},
        _stays(found),
        sorted(dict.fromkeys(events), key=lambda each: each.at or _LONG_AGO),
        [each.summary() for each in account.history.skipped],
    )


def _of_hosts(record: Record, hosts: pa.Array) -> Record:
    return {table: rows.filter(pc.is_in(rows["host"], hosts)) for table, rows in record.items()}


class _Whereabouts:
    """Where the die was last found before any given time, and under which UUID."""

    def __init__(self, die: Die, found: Sequence[Row]) -> None:
        seen = [(row["measured_at"] or _LONG_AGO, row["host"], row["gpu_uuid"]) for row in found]
        self._seen = sorted(
            [*seen, (die.measured_at or _LONG_AGO, die.place.host, die.gpu_uuid)], key=lambda e: e[0]
        )
        self._retired_at = die.retired_at

    def was(self, host: str | None, uuid: str | None, at: datetime | None) -> bool:
        before = bisect_right(self._seen, at or _LONG_AGO, key=lambda each: each[0])
        if not before or (at and self._retired_at and self._seen[before - 1][0] <= self._retired_at < at):
            return False
        _, its_host, its_uuid = self._seen[before - 1]
        return host == its_host and uuid in (None, its_uuid)


def _verdict(row: Row, die: Die) -> Event:
    if row["found_id"] != die.die_id:
        kind, score = row["verdict"], row["score"]
    else:
        # The score of a die that stands in for another is against that other.
        kind, score = (
            ("first seen" if row["verdict"] == "new" else "same"),
            row["score"] if row["verdict"] == "same" else None,
        )
    return Event(row["measured_at"], kind, row["host"], row["gpu_uuid"], row["run_id"], score)


def _stays(found: Sequence[Row]) -> list[Stay]:
    stays = []
    for (host, uuid), group in groupby(found, lambda row: (row["host"], row["gpu_uuid"])):
        rows = list(group)
        first, last = rows[0], rows[-1]
        stays.append(
            Stay(
                host,
                uuid,
                last["serial"],
                last["pci_id"],
                first["measured_at"],
                last["measured_at"],
                len(rows),
            )
        )
    return stays


def _changes(account: Account, die: Die) -> Iterator[Event]:
    before: Row = {}
    enrolled = set()
    for row in account.register.rows_of(die):
        happened = []
        if row["run_id"] not in enrolled or (before.get("retired_at") and not row["retired_at"]):
            happened.append(("enrolled", f"As {row['label']}."))
        elif row["label"] != before["label"]:
            happened.append(("relabelled", f"From {before['label']} to {row['label']}."))
        if (row["watch"], row["watch_reason"]) != (before.get("watch", False), before.get("watch_reason")):
            happened.append(
                ("put on watch", row["watch_reason"] or "") if row["watch"] else ("taken off watch", "")
            )
        for kind, text in happened:
            yield Event(row["enrolled_at"], kind, row["host"], row["gpu_uuid"], row["run_id"], text=text)
        if row["retired_at"] and not before.get("retired_at"):
            yield Event(
                row["retired_at"],
                "retired",
                row["host"],
                row["gpu_uuid"],
                None,
                text=row["retire_reason"] or "",
            )
        before = row
        enrolled.add(row["run_id"])
