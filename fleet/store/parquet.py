"""One Parquet file of a table: how it is encoded, and what its footer says."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from fleet.errors import StoreError
from fleet.store.partitions import exact_value
from fleet.store.schemas import FORMAT_VERSION, TABLES, VERSION_KEY
from fleet.store.storage import Storage

_PARTITION_KEY = b"fleet.partition"
_PARTS_KEY = b"fleet.parts"
# Small groups, sorted by GPU, let a query for one die skip nearly everything.
_ROW_GROUP_BYTES = 2 << 20
_MOVE_IT = "Restore it from a copy, or move it out of the dataset."


@dataclass(frozen=True)
class DataFile:
    path: str
    partition: dict[str, str]
    columns: frozenset[str]
    # The names of the appended files whose rows it holds: its own, unless compaction made it.
    parts: frozenset[str]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


def stored_schema(table: str) -> pa.Schema:
    schema, partitions = TABLES[table].schema, TABLES[table].partitions
    return pa.schema([field for field in schema if field.name not in partitions], schema.metadata)


def write_file(
    table: str,
    partition: Mapping[str, str],
    chunks: Iterable[pa.Table],
    stream: BinaryIO,
    parts: Iterable[str] = (),
) -> None:
    schema = stored_schema(table)
    leaves = dict(leaf for field in schema for leaf in _leaves(field.name, field.type))
    vectors = [path for path, kind in leaves.items() if ".list." in path and pa.types.is_floating(kind)]
    others = [path for path in leaves if path not in vectors]
    with pq.ParquetWriter(
        stream,
        schema,
        compression="zstd",
        use_byte_stream_split=vectors,
        use_dictionary=others,
        write_statistics=others,
        write_page_checksum=True,
    ) as writer:
        for chunk in chunks:
            rows = chunk.select(schema.names)
            if vectors and "gpu_uuid" in schema.names:
                rows = rows.sort_by("gpu_uuid")
            group_size = _ROW_GROUP_BYTES * len(rows) // max(rows.nbytes, 1)
            writer.write_table(rows, row_group_size=max(group_size, 1))
        writer.add_key_value_metadata(
            {_PARTITION_KEY: json.dumps(partition), _PARTS_KEY: json.dumps(sorted(parts))}
        )


def _leaves(path: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    if pa.types.is_list(kind):
        yield from _leaves(f"{path}.list.element", kind.value_type)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _leaves(f"{path}.{field.name}", field.type)
    else:
        yield path, kind


@contextmanager
def opened(storage: Storage, path: str) -> Iterator[pq.ParquetFile]:
    """A file of a format that this release reads. FileNotFoundError means that compaction took it."""
    name = f"{path} in {storage.location}"
    try:
        with storage.filesystem.open_input_file(storage.path(path)) as source:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            version = (file.metadata.metadata or {}).get(VERSION_KEY, b"")
            if not version.isdigit():
                raise StoreError("foreign-file", f"{name} was not written by fleet.", _MOVE_IT)
            if int(version) > FORMAT_VERSION:
                raise StoreError(
                    "newer-format",
                    f"{name} has format version {int(version)}, and this fleet knows up to {FORMAT_VERSION}.",
                    "Upgrade fleet to use this dataset.",
                )
            yield file
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        if isinstance(error, MemoryError):
            raise
        if not storage.has(path):
            raise FileNotFoundError(path) from None
        raise StoreError("damaged-file", f"{name} cannot be read as Parquet: {error}", _MOVE_IT) from None


def describe(storage: Storage, path: str) -> DataFile:
    table, *folders, name = path.split("/")
    columns = TABLES[table].partitions
    if tuple(folder.partition("=")[0] for folder in folders) != columns or not name.endswith(".parquet"):
        raise StoreError("foreign-file", f"{path} in {storage.location} was not written by fleet.", _MOVE_IT)
    with opened(storage, path) as file:
        footer = file.metadata.metadata
        partition = {}
        for column, folder in zip(columns, folders, strict=True):
            value = exact_value(folder)
            partition[column] = json.loads(footer[_PARTITION_KEY])[column] if value is None else value
        parts = json.loads(footer.get(_PARTS_KEY, "[]")) or [name]
        return DataFile(path, partition, frozenset(file.schema_arrow.names), frozenset(parts))


def conform(rows: pa.Table, file: DataFile, fields: Sequence[pa.Field]) -> pa.Table:
    """Rows of a file with its partition's values, and nulls for the columns that it is too old to have."""

    def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name in file.partition:
            return pa.repeat(file.partition[field.name], len(rows))
        if field.name not in file.columns:
            return pa.nulls(len(rows), field.type)
        values = rows[field.name]
        return values if values.type == field.type else values.cast(field.type)

    return pa.Table.from_arrays([column(field) for field in fields], schema=pa.schema(fields))
