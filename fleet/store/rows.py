"""Rows of plain values as Arrow tables of the right schema."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from fleet.errors import InputError
from fleet.records import Row
from fleet.store.schemas import PROVENANCE, TABLES, Table


def definition(table: str) -> Table:
    if table not in TABLES:
        raise InputError("unknown-table", f"There is no table {table!r}.", f"Tables: {', '.join(TABLES)}.")
    return TABLES[table]


def check_rows(table: str, rows: Sequence[Row]) -> None:
    """Raise ValueError unless the rows fit the table. The controller's columns may still be absent."""
    to_arrow(table, rows)


def to_arrow(table: str, rows: Sequence[Row]) -> pa.Table:
    schema, partitions = definition(table).schema, definition(table).partitions
    names = set(schema.names)
    for row in rows:
        if not isinstance(row, dict):
            raise ValueError("a row is not a mapping of columns to values")
        if unknown := row.keys() - names:
            raise ValueError(f"{table} has no column {min(map(str, unknown))[:80]!r}")
        if missing := [name for name in partitions if name not in PROVENANCE and row.get(name) is None]:
            raise ValueError(f"a row has no {missing[0]}")
    return pa.Table.from_arrays([_column(field, rows) for field in schema], schema=schema)


def _column(field: pa.Field, rows: Sequence[Row]) -> pa.Array:
    name, kind = field.name, field.type
    try:
        return pa.array([_checked(row.get(name), kind) for row in rows], kind)
    except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
        raise ValueError(f"{name} must be {kind}: {str(error)[:200]}") from None


def _checked(value: Any, kind: pa.DataType) -> Any:
    """Refuse what Arrow would quietly bend: text as a list, unknown struct keys and fractions as integers."""
    if value is None:
        return None
    if isinstance(kind, pa.ListType):
        if isinstance(value, str | bytes | dict):
            raise TypeError("got no list")
        item = kind.value_type
        return value if pa.types.is_floating(item) else [_checked(each, item) for each in value]
    if isinstance(kind, pa.StructType):
        if not isinstance(value, dict) or value.keys() - set(kind.names):
            raise TypeError("got other keys")
        return {field.name: _checked(value.get(field.name), field.type) for field in kind}
    if isinstance(value, float) and pa.types.is_integer(kind) and not value.is_integer():
        raise TypeError(f"got {value}")
    if isinstance(value, str):
        # JSON and file names can hold lone surrogates; Parquet cannot.
        return value.encode(errors="backslashreplace").decode()
    return value
