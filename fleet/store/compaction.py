"""Merges each finished partition's files into one.

A merged file names the files that it holds, and readers pass over those. So the merge counts from the
moment that file appears, and whatever a kill leaves behind is only litter for the next compaction.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from fleet.errors import StoreError
from fleet.store.dataset import Dataset
from fleet.store.parquet import DataFile, stored_schema, write_file
from fleet.store.schemas import TABLES
from fleet.store.selection import Selection
from fleet.store.snapshot import MERGED_PREFIX, by_folder, not_superseded, retrying, stable_files
from fleet.store.storage import Storage

# Rows are sorted this many bytes at a time, which bounds memory.
_CHUNK_BYTES = 256 << 20


@dataclass
class Compaction:
    files_before: int = 0
    files_after: int = 0
    runs_in_progress: list[str] = field(default_factory=list)


def compact(dataset: Dataset) -> Compaction:
    storage, result, running = dataset.storage, Compaction(), set()
    with dataset.reading(), dataset.changing(), storage.maintenance():
        tables = {table: retrying(partial(stable_files, storage, table)) for table in TABLES}
        storage.sweep()
        for table, all_files in tables.items():
            for folder, files in by_folder(all_files).items():
                run = files[0].partition["run_id"]
                result.files_before += len(files)
                if len(files) == 1 and files[0].columns >= set(stored_schema(table).names):
                    result.files_after += 1
                elif storage.is_marked(run):
                    running.add(run)
                    result.files_after += len(files)
                else:
                    retrying(partial(_merge, storage, table, folder))
                    result.files_after += 1
    result.runs_in_progress = sorted(running)
    return result


def _merge(storage: Storage, table: str, folder: str) -> None:
    files = stable_files(storage, folder)
    live, columns = not_superseded(files), stored_schema(table).names
    if unknown := set().union(*(file.columns for file in files)) - set(columns):
        raise StoreError(
            "newer-format",
            f"{folder} in {storage.location} has a column {min(unknown)!r} that merging would lose.",
            "Upgrade fleet to compact this dataset.",
        )
    parts = sorted(part for file in live for part in file.parts)
    # Two compactions of the same rows choose the same name, so neither needs a lock to be right.
    name = hashlib.sha256(repr((parts, columns)).encode()).hexdigest()[:24]
    merged = f"{folder}/{MERGED_PREFIX}{name}.parquet"
    old = [file.path for file in files if file.path != merged]
    if len(old) < len(files):
        for path in old:
            storage.remove(path)
    else:
        chunks = _chunks(storage, table, live)
        storage.replace(old, merged, partial(write_file, table, live[0].partition, chunks, parts=parts))


def _chunks(storage: Storage, table: str, files: Iterable[DataFile]) -> Iterator[pa.Table]:
    everything = Selection(table, None, {})
    held, size = [], 0
    for file in files:
        for rows in everything.read(storage, file):
            held.append(rows)
            size += rows.nbytes
            if size >= _CHUNK_BYTES:
                yield pa.concat_tables(held)
                held, size = [], 0
    if held:
        yield pa.concat_tables(held)
