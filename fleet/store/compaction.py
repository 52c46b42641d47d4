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
from fleet.store.damage import DamagedFile, OnDamage, Skipped
from fleet.store.dataset import Dataset
from fleet.store.file_names import merged_name
from fleet.store.parquet import stored_schema, write_file
from fleet.store.schemas import TABLES
from fleet.store.selection import Selection
from fleet.store.snapshot import DataFile, Partition, describe, not_superseded, partitions, retrying
from fleet.store.storage import MAINTENANCE, Storage

# Rows are sorted this many bytes at a time, which bounds memory.
_CHUNK_BYTES = 256 << 20


@dataclass
class Compaction:
    files_before: int = 0
    files_after: int = 0
    runs_in_progress: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def compact(dataset: Dataset) -> Compaction:
    """A damaged file stays where it is, with every file beside it."""
    dataset = dataset.skipping_damage()
    storage, result, running = dataset.storage, Compaction(), set()
    with dataset.reading(), dataset.changing(), dataset.exclusively(MAINTENANCE):
        storage.sweep()
        for table in TABLES:
            for partition in retrying(partial(partitions, storage, table, {}, dataset.on_damage)):
                run, files = partition.values["run_id"], len(partition.paths)
                result.files_before += files
                if files > 1 and storage.is_marked(run):
                    running.add(run)
                else:
                    try:
                        retrying(partial(_merge, storage, table, partition.values, dataset.on_damage))
                        files = 1
                    except DamagedFile as damage:
                        dataset.on_damage(damage)
                result.files_after += files
    result.runs_in_progress = sorted(running)
    result.skipped = [damage.summary() for damage in dataset.skipped]
    return result


def _merge(storage: Storage, table: str, values: dict[str, str], on_damage: OnDamage) -> None:
    found = partitions(storage, table, {column: [value] for column, value in values.items()}, on_damage)
    if not found:
        return
    partition, columns = found[0], stored_schema(table).names
    damaged: list[DamagedFile] = []
    files = describe(storage, partition.paths, damaged.append)
    for damage in damaged:
        on_damage(damage)
    if damaged:
        raise damaged[0]
    if len(files) == 1 and files[0].columns >= set(columns):
        return
    if unknown := set().union(*(file.columns for file in files)) - set(columns):
        raise StoreError(
            "newer-format",
            f"{partition.folder} in {storage.location} has a column {min(unknown)!r} "
            "that merging would lose.",
            "Upgrade fleet to compact this dataset.",
        )
    live = not_superseded(files)
    parts = sorted(part for file in live for part in file.parts)
    # Two compactions of the same rows choose the same name, so neither needs a lock to be right.
    digest = hashlib.sha256(repr((parts, columns)).encode()).hexdigest()[:24]
    merged = f"{partition.folder}/{merged_name(parts, digest)}"
    old = [file.path for file in files if file.path != merged]
    chunks = _chunks(storage, table, partition, live)
    if len(old) < len(files):
        # An earlier compaction was killed. Its file must prove sound before the only other copy goes.
        for _ in chunks:
            pass
        for path in old:
            storage.remove(path)
    else:
        storage.replace(old, merged, partial(write_file, table, values, chunks, parts=parts))


def _chunks(
    storage: Storage, table: str, partition: Partition, files: Iterable[DataFile]
) -> Iterator[pa.Table]:
    everything = Selection(table, None, {})
    held, size = [], 0
    for file in files:
        for rows in everything.stored(storage, file.path):
            held.append(everything.finish(rows, partition))
            size += rows.nbytes
            if size >= _CHUNK_BYTES:
                yield pa.concat_tables(held)
                held, size = [], 0
    if held:
        yield pa.concat_tables(held)
