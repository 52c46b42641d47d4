"""The files that hold each row of a table exactly once, whatever compaction is doing meanwhile."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from fleet.errors import StoreError
from fleet.store.parquet import DataFile, describe
from fleet.store.partitions import folder_name
from fleet.store.storage import Storage

MERGED_PREFIX = "merged-"
_ATTEMPTS = 100
_READERS = 4

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(_READERS) as pool:
        return list(pool.map(function, items))


def retrying(read: Callable[[], R]) -> R:
    """Start a read again whenever compaction takes a file from under it."""
    for _ in range(_ATTEMPTS):
        try:
            return read()
        except FileNotFoundError:
            continue
    raise StoreError(
        "dataset-busy", "Files kept vanishing during the read.", "Try again after `fleet compact`."
    )


def live_files(storage: Storage, table: str, wanted: Mapping[str, Sequence[str]]) -> list[DataFile]:
    """`wanted` keeps only some values of partition columns."""
    folders = {column: {folder_name(column, value) for value in values} for column, values in wanted.items()}

    def is_wanted(path: str) -> bool:
        return all(name in folders.get(name.partition("=")[0], [name]) for name in path.split("/")[1:-1])

    files = stable_files(storage, table, is_wanted)
    return [file for same_folder in by_folder(files).values() for file in not_superseded(same_folder)]


def stable_files(storage: Storage, folder: str, is_wanted: Callable[[str], bool] = bool) -> list[DataFile]:
    # A listing is no snapshot: it can miss both a merged file and its parts. The next one shows that file.
    first, second = ([path for path in storage.files(folder) if is_wanted(path)] for _ in range(2))
    if changed := [path for path in set(first) ^ set(second) if f"/{MERGED_PREFIX}" in path]:
        raise FileNotFoundError(changed[0])
    return in_parallel(partial(describe, storage), first)


def by_folder(files: Iterable[DataFile]) -> dict[str, list[DataFile]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.folder].append(file)
    return folders


def not_superseded(files: Sequence[DataFile]) -> list[DataFile]:
    """Of one folder's files, those whose rows are not also in a larger or newer one, oldest rows first."""
    kept: list[DataFile] = []
    covered: set[str] = set()
    for file in sorted(files, key=lambda file: (-len(file.parts), -len(file.columns), file.path)):
        if not file.parts <= covered:
            kept.append(file)
            covered |= file.parts
    return sorted(kept, key=lambda file: min(file.parts))
