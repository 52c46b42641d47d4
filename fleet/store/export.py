"""Copies rows into another dataset, adding only what that one lacks."""

import json
import os
import secrets
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from fleet.errors import InputError
from fleet.locations import state_folder
from fleet.store.dataset import Dataset
from fleet.store.partitions import folder_path
from fleet.store.pseudonyms import keyed_hash, pseudonymised
from fleet.store.rows import definition
from fleet.store.schemas import TABLES
from fleet.store.selection import Selection
from fleet.store.snapshot import by_folder, not_superseded, retrying, stable_files

_KEY_RECORD = "pseudonyms.json"
# Whichever of these a table has tell its rows apart, however its files have been merged or sorted.
_IDENTITY = ("unit_id", "attempt", "host", "step", "gpu_uuid", "die_id", "replicate", "measured_at")


@dataclass(frozen=True)
class Export:
    location: str
    pseudonymised: bool
    rows_added: dict[str, int]
    rows_already_there: int


def own_key() -> bytes:
    """The user's key, made on first use."""
    path = state_folder() / "export.key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            print(secrets.token_hex(32), file=file, flush=True)
            os.fsync(file.fileno())
            # A link fails where a rename would overwrite the key of an export that got there first.
            path.hardlink_to(file.name)
    return read_key(path)


def read_key(path: Path) -> bytes:
    try:
        return path.read_text(encoding="utf-8-sig").strip().encode()
    except (OSError, UnicodeError) as error:
        raise InputError("bad-key", f"Cannot read the key in {path}: {error}") from None


def export(
    source: Dataset,
    target: Dataset,
    key: bytes | None,
    tables: Sequence[str],
    wanted: Mapping[str, Sequence[str]],
) -> Export:
    """`wanted` has the run ids and models to keep. Without a key the rows are copied as they are."""
    if any(f"{target.location}/".startswith(f"{source.location}/{inner}/") for inner in TABLES) or (
        target.location == source.location
    ):
        raise InputError("bad-export", "A dataset cannot be exported into itself.", "Name another folder.")
    chosen = _chosen_folders(source, tables, wanted)
    added: Counter[str] = Counter()
    known = 0
    with target.changing(), target.storage.maintenance():
        _claim(target, key)
        for table, folder in chosen:
            with source.reading():
                rows = _read_folder(source, table, folder)
            if key is not None:
                rows = pseudonymised(table, rows, key)
            new = _not_yet_in(target, table, rows)
            target.append(table, new)
            added[table] += len(new)
            known += len(rows) - len(new)
    return Export(target.location, key is not None, dict(+added), known)


def _chosen_folders(
    source: Dataset, tables: Sequence[str], wanted: Mapping[str, Sequence[str]]
) -> list[tuple[str, str]]:
    for table in tables:
        definition(table)
    partitions = {
        (table, folder): files[0].partition
        for table in TABLES
        for folder, files in by_folder(source.files(table)).items()
    }
    for column, values in wanted.items():
        present = {partition[column] for partition in partitions.values() if column in partition}
        if missing := set(values) - present:
            raise InputError(
                "bad-filter",
                f"{source.location} has no {column} {min(missing)!r}.",
                f"It has: {', '.join(sorted(present)[-20:])}.",
            )

    def matches(partition: Mapping[str, str]) -> bool:
        return all(value in wanted.get(column, [value]) for column, value in partition.items())

    # Tables with no model, such as hosts, follow the runs that measured one of the models.
    runs = {each["run_id"] for each in partitions.values() if matches(each) and wanted.keys() <= each.keys()}
    return [
        (table, folder)
        for (table, folder), partition in partitions.items()
        if table in (tables or TABLES) and matches(partition) and partition["run_id"] in runs
    ]


def _claim(target: Dataset, key: bytes | None) -> None:
    """Under two keys, or one and none, the same die would have two names and its rows would be doubled."""
    storage = target.storage
    record = b"" if key is None else json.dumps({"key_id": keyed_hash(key, "key", "")[:16]}).encode()
    if storage.has(_KEY_RECORD):
        if storage.read(_KEY_RECORD).strip() != record:
            raise InputError(
                "other-key",
                f"{target.location} was pseudonymised with {'another' if key else 'a'} key.",
                "Give --pseudonymise and that key, or export to a new folder.",
            )
    elif key is not None:
        if any(storage.files(table) for table in TABLES):
            raise InputError(
                "bad-export",
                f"{target.location} holds rows that are not pseudonymised.",
                "Export to a new folder.",
            )
        storage.put({_KEY_RECORD: lambda stream: stream.write(record + b"\n")})


def _read_folder(dataset: Dataset, table: str, folder: str, columns: Sequence[str] | None = None) -> pa.Table:
    selection = Selection(table, columns, {})

    def read() -> pa.Table:
        return selection.gather(dataset.storage, not_superseded(stable_files(dataset.storage, folder)))

    return retrying(read)


def _not_yet_in(target: Dataset, table: str, rows: pa.Table) -> pa.Table:
    columns = [name for name in _IDENTITY if name in rows.column_names]
    (partition,) = rows.select(TABLES[table].partitions).slice(0, 1).to_pylist()
    there = Counter(_identities(_read_folder(target, table, folder_path(table, partition), columns)))
    if not there:
        return rows
    is_new = []
    for identity in _identities(rows.select(columns)):
        there[identity] -= 1
        is_new.append(there[identity] < 0)
    return rows.filter(is_new)


def _identities(rows: pa.Table) -> list[tuple[object, ...]]:
    return [tuple(row.values()) for row in rows.to_pylist()]
