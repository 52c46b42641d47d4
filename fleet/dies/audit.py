"""An operator's view of a span of runs: each host's state, the incidents, and what was not checked."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from fleet.analysis.verdicts.columns import listed
from fleet.dies.account import Account
from fleet.dies.die import Die, Place
from fleet.dies.incidents import KINDS, Incident
from fleet.dies.rows import Record, judged_at
from fleet.dies.standing import COLUMNS, Matter, Standing, last_checked
from fleet.store.arrays import array
from fleet.store.dataset import Dataset


@dataclass(frozen=True)
class HostState:
    """`open` counts the host's open incidents by kind, the most urgent first."""

    host: str | None
    machine: str | None
    groups: tuple[str, ...]
    gpus: int
    enrolled: int
    checked_at: datetime | None
    open: dict[str, int]


@dataclass(frozen=True)
class NotChecked:
    """An enrolled die that the span's runs did not find, or failed to measure last time."""

    host: str | None
    gpu_uuid: str
    serial: str | None
    pci_id: str | None
    die_id: str
    label: str
    since: datetime | None
    why: str


@dataclass(frozen=True)
class Audit:
    """`retired` are the dies that were retired, or replaced, within the span."""

    run_ids: list[str]
    hosts: list[HostState]
    incidents: list[Incident]
    matters: list[Matter]
    not_checked: list[NotChecked]
    retired: list[Die]
    first_at: datetime | None
    last_at: datetime | None


def audit(store: Dataset, filters: Mapping[str, Any]) -> Audit:
    """`filters` may give `run_id`, `host`, `group`, `model`, `since` and `until`, as in `Dataset.read`."""
    account = Account(store, store)
    run_ids = chosen_runs(account, filters)
    record = selected(account.record(run_ids, COLUMNS), filters)
    standing = Standing(account, record)
    groups = {
        host: tuple(names or ())
        for rows in (record["incidents"].select(["host", "groups"]).to_pylist(), standing.gpus)
        for host, names in ((row["host"], row["groups"]) for row in rows)
    }
    replayed = _is_replayed(record)
    dies = [
        die for die in account.register.dies if die.replayed == replayed and _covers(filters, die, groups)
    ]
    active = [die for die in dies if not die.retired_at]
    not_checked = list(_not_checked(account, standing, active, filters.get("until")))
    times = [time for rows in record.values() if rows for time in set(listed(rows["measured_at"])) if time]
    return Audit(
        [run for run in run_ids if run in judged_at(record)],
        _hosts(standing, active, not_checked, groups),
        standing.incidents,
        standing.matters,
        not_checked,
        [die for die in dies if die.retired_at and _is_within(die.retired_at, filters)],
        min(times, default=None),
        max(times, default=None),
    )


def chosen_runs(account: Account, filters: Mapping[str, Any]) -> list[str]:
    wanted = {name: filters.get(name) for name in ("run_id", "since")}
    tables = ("fingerprints", "scopes")
    possible = {each["run_id"] for table in tables for each in account.history.partitions(table, **wanted)}
    return [run for run in account.checked_runs() if run in possible]


def _is_replayed(record: Record) -> bool:
    rows = record["verdicts"] or record["incidents"]
    return set(rows["source"].unique().to_pylist()) == {"replayed"}


def _is_within(time: datetime | None, filters: Mapping[str, Any]) -> bool:
    since, until = filters.get("since"), filters.get("until")
    if time is None:
        return not (since or until)
    return (not since or time >= since) and (not until or time <= until)


def selected(record: Record, filters: Mapping[str, Any]) -> Record:
    def kept(rows: pa.Table, column: str, test: Any) -> pa.Table:
        if not rows:
            return rows
        values = rows[column].to_pylist() if column == "groups" else listed(rows[column])
        return rows.filter(array(list(map(test, values)), pa.bool_()))

    tests: dict[str, Any] = {}
    if filters.get("since") or filters.get("until"):
        tests["measured_at"] = lambda time: _is_within(time, filters)
    if groups := set(filters.get("group") or ()):
        tests["groups"] = lambda names: not groups.isdisjoint(names or ())
    hosts = filters.get("host")
    if models := filters.get("model"):
        record = record | {"verdicts": kept(record["verdicts"], "model", models.__contains__)}
        hosts = [
            host for host in record["verdicts"]["host"].unique().to_pylist() if not hosts or host in hosts
        ]
    if hosts is not None:
        tests["host"] = set(hosts).__contains__
    for column, test in tests.items():
        record = {table: kept(rows, column, test) for table, rows in record.items()}
    # Replayed rows never mix with real ones.
    replayed = _is_replayed(record)
    return {
        table: kept(rows, "source", lambda s: (s == "replayed") == replayed) for table, rows in record.items()
    }


def _covers(filters: Mapping[str, Any], die: Die, groups: Mapping[str | None, Sequence[str]]) -> bool:
    host, until = die.place.host, filters.get("until")
    return (
        host in (filters.get("host") or [host])
        and die.model in (filters.get("model") or [die.model])
        and (host in groups or not (filters.get("run_id") or filters.get("group")))
        and not (until and die.measured_at and die.measured_at > until)
    )


def _not_checked(
    account: Account, standing: Standing, dies: Sequence[Die], until: datetime | None
) -> Iterator[NotChecked]:
    open_ = [each.incident for each in standing.matters if each.open]
    answered = {each.die_id for each in open_ if each.kind in ("swapped", "missing", "doubtful")}

    def why(die: Die) -> str | None:
        if failure := standing.failure_of(die):
            return failure.cause or "failed"
        return None if die.die_id in standing.found or die.die_id in answered else "no run"

    reasons = {die: reason for die in dies if (reason := why(die))}
    times = last_checked(account, list(reasons), until)
    for die, reason in reasons.items():
        marks = die.gpu_uuid, die.serial, die.pci_id, die.die_id, die.label
        yield NotChecked(die.place.host, *marks, times[die.die_id], reason)


def _hosts(
    standing: Standing,
    dies: Sequence[Die],
    not_checked: Sequence[NotChecked],
    groups: Mapping[str | None, tuple],
) -> list[HostState]:
    enrolled = {die.die_id: die for die in dies}
    shown, kinds = defaultdict(list), defaultdict(list)
    for row in standing.present():
        shown[Place(row["host"], row["machine"])].append(row)
    for each in standing.matters:
        if each.open:
            kinds[Place(each.incident.host, each.incident.machine)].append(each.incident.kind)
    for left_out in not_checked:
        if left_out.why == "no run":
            kinds[enrolled[left_out.die_id].place].append("unchecked")

    def state(place: Place) -> HostState:
        rows, counts = shown[place], Counter(kinds[place])
        return HostState(
            *place,
            groups.get(place.host, ()),
            len(rows),
            sum(row["found_id"] in enrolled for row in rows),
            max(filter(None, (row["measured_at"] for row in rows)), default=None),
            {kind: counts[kind] for kind in KINDS if counts[kind]},
        )

    def urgency(each: HostState) -> tuple[int, str, str]:
        return next(map(list(KINDS).index, each.open), len(KINDS)), each.host or "", each.machine or ""

    return sorted(map(state, {*shown, *kinds}), key=urgency)
