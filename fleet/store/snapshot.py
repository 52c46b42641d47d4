"""The files that hold each row of a table exactly once, whatever compaction is doing meanwhile."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from fleet.errors import StoreError
from fleet.store.damage import DamagedFile, OnDamage
from fleet.store.file_names import is_merged, may_hold_rows_since, original_name
from fleet.store.parquet import opened, recorded_partition, recorded_parts
from fleet.store.partitions import exact_value, folder_name, run_order
from fleet.store.schemas import TABLES
from fleet.store.storage import Storage

_ATTEMPTS = 100
# More of them than cores would starve the caller, who works on the rows meanwhile.
_READERS = min(4, os.cpu_count() or 1)

T = TypeVar("T")
R = TypeVar("R")
# For some partition columns, the only values that count.
Wanted = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Partition:
    folder: str
    values: dict[str, str]
    paths: list[str]


@dataclass(frozen=True)
class DataFile:
    path: str
    columns: frozenset[str]
    # The names of the appended files whose rows it holds: its own, unless compaction made it.
    parts: frozenset[str]


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(_READERS) as pool:
        return list(pool.map(function, items))


def retrying(read: Callable[[], R]) -> R:
    """Start a read again whenever compaction takes a file from under it."""
    for _ in range(_ATTEMPTS):
        try:
            return read()
        except FileNotFoundError:
            continue
    raise StoreError("dataset-busy", "The dataset is being compacted.", "Try again when that has ended.")


def partition_folders(storage: Storage, table: str, wanted: Wanted, depth: int | None = None) -> list[str]:
    """A table's folders, `depth` columns down. A wanted value's folder is not listed, and may not exist."""
    folders = [table]
    for column in TABLES[table].partitions[:depth]:
        if column in wanted:
            names = sorted({folder_name(column, value) for value in wanted[column]})
            folders = [f"{folder}/{name}" for folder in folders for name in names]
        else:
            inner = (path for folder in folders for path in storage.folders(folder))
            folders = [path for path in inner if path.rpartition("/")[2].startswith(f"{column}=")]
    return folders


def partitions(
    storage: Storage, table: str, wanted: Wanted, on_damage: OnDamage, since: datetime | None = None
) -> list[Partition]:
    """Those that have files, in the order of their runs. With `since`, files that are older are left out."""
    columns = TABLES[table].partitions
    depth = max((at for at, column in enumerate(columns, 1) if column in wanted), default=0)
    roots = partition_folders(storage, table, wanted, depth)
    # A listing is no snapshot: it can miss both a merged file and its parts. The next one shows that file.
    first, second = ([path for root in roots for path in storage.files(root)] for _ in range(2))
    if changed := [path for path in set(first) ^ set(second) if is_merged(path)]:
        raise FileNotFoundError(changed[0])
    by_folder = defaultdict(list)
    for path in may_hold_rows_since(since, first) if since else first:
        by_folder[path.rpartition("/")[0]].append(path)
    found = []
    for folder, paths in by_folder.items():
        if tuple(name.partition("=")[0] for name in folder.split("/")[1:]) != columns:
            for path in paths:
                on_damage(DamagedFile.foreign(storage.location, path))
        elif values := partition_values(storage, folder, on_damage):
            found.append(Partition(folder, values, paths))
    return sorted(found, key=lambda partition: run_order(partition.values["run_id"]))


def partition_values(storage: Storage, folder: str, on_damage: OnDamage) -> dict[str, str] | None:
    """None if the folder's name was shortened, and none of its files can tell."""
    named = {name.partition("=")[0]: exact_value(name) for name in folder.split("/")[1:]}
    exact = {column: value for column, value in named.items() if value is not None}
    if exact == named:
        return exact
    for path in storage.files(folder):
        try:
            with opened(storage, path) as file:
                return {column: recorded_partition(file)[column] for column in named} | exact
        except DamagedFile as damage:
            on_damage(damage)
    return None


def live_paths(storage: Storage, partition: Partition, on_damage: OnDamage) -> list[str]:
    """Oldest rows first. Footers are read only where a merged file lies beside others."""
    paths = partition.paths
    if len(paths) > 1 and (any(map(is_merged, paths)) or len(set(map(original_name, paths))) < len(paths)):
        return [file.path for file in not_superseded(describe(storage, paths, on_damage))]
    return paths


def describe(storage: Storage, paths: Iterable[str], on_damage: OnDamage) -> list[DataFile]:
    files = []
    for path in paths:
        try:
            with opened(storage, path) as file:
                parts = recorded_parts(file) or [original_name(path)]
                files.append(DataFile(path, frozenset(file.schema_arrow.names), frozenset(parts)))
        except DamagedFile as damage:
            on_damage(damage)
    return files


def not_superseded(files: Sequence[DataFile]) -> list[DataFile]:
    """Of one folder's files, those whose rows are not also in a larger or newer one, oldest rows first."""
    kept: list[DataFile] = []
    covered: set[str] = set()
    for file in sorted(files, key=lambda file: (-len(file.parts), -len(file.columns), file.path)):
        if not file.parts <= covered:
            kept.append(file)
            covered |= file.parts
    return sorted(kept, key=lambda file: min(file.parts))
