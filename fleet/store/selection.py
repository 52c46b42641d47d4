"""Which rows and columns a read wants, and how to take only those from a file."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fleet.errors import InputError
from fleet.store.parquet import DataFile, conform, opened
from fleet.store.rows import definition
from fleet.store.snapshot import in_parallel
from fleet.store.storage import Storage

_FILTERED_COLUMN = {"group": "groups", "since": "measured_at", "until": "measured_at"}


class Selection:
    def __init__(self, table: str, columns: Sequence[str] | None, filters: Mapping[str, Any]) -> None:
        schema, partitions = definition(table).schema, definition(table).partitions
        given = {name: value for name, value in filters.items() if value is not None}
        tested = {_FILTERED_COLUMN.get(name, name) for name in given}
        if unknown := {*(columns or ()), *tested} - set(schema.names):
            raise InputError("unknown-column", f"The table {table} has no column {min(unknown)!r}.")
        self.fields = [schema.field(name) for name in dict.fromkeys(columns or schema.names)]
        self.partitions = {
            name: list(map(str, _as_list(given.pop(name)))) for name in partitions if name in given
        }
        self._filters = given
        self._tested = [schema.field(name) for name in tested - set(partitions)]

    def gather(self, storage: Storage, files: Sequence[DataFile]) -> pa.Table:
        chunks = in_parallel(lambda file: list(self.read(storage, file)), files)
        batches = [batch for file in chunks for chunk in file for batch in chunk.to_batches()]
        return pa.Table.from_batches(batches, pa.schema(self.fields))

    def read(self, storage: Storage, file: DataFile) -> Iterator[pa.Table]:
        """A row group at a time, since decoding takes several times the size of its result."""
        with opened(storage, file.path) as source:

            def take(group: int, fields: Sequence[pa.Field]) -> pa.Table:
                names = [field.name for field in fields if field.name in file.columns]
                return conform(source.read_row_group(group, names, use_threads=False), file, fields)

            for group in range(source.num_row_groups):
                if not self._filters:
                    yield take(group, self.fields)
                    continue
                mask = self._mask(take(group, self._tested))
                if mask.true_count == len(mask):
                    yield take(group, self.fields)
                elif mask.true_count:
                    yield take(group, self.fields).filter(mask)

    def _mask(self, rows: pa.Table) -> pa.BooleanArray:
        tests = (
            _matches(rows[_FILTERED_COLUMN.get(name, name)].combine_chunks(), name, wanted)
            for name, wanted in self._filters.items()
        )
        return reduce(pc.and_, tests)


def _matches(column: pa.Array, name: str, wanted: Any) -> pa.BooleanArray:
    if name == "since":
        return pc.greater_equal(column, _as_time(wanted))
    if name == "until":
        return pc.less_equal(column, _as_time(wanted))
    if name == "group":
        groups = set(_as_list(wanted))
        return pa.array([not groups.isdisjoint(each or ()) for each in column.to_pylist()], pa.bool_())
    try:
        return pc.is_in(column, pa.array(_as_list(wanted), column.type))
    except pa.ArrowException:
        raise InputError("bad-filter", f"{name} holds {column.type}, and cannot equal {wanted!r}.") from None


def _as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)


def _as_time(value: object) -> datetime:
    try:
        time = datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError("bad-filter", f"{value!r} is not a time.", "Write 2026-03-01T12:00Z.") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
