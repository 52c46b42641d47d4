"""A query's result as a terminal table, CSV, JSON or Parquet."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from rich.cells import cell_len

from fleet.errors import InputError
from fleet.store.schemas import TIME, VECTOR
from fleet.text import plain, printable

_ITEMS_SHOWN = 6
_WIDEST_PADDING = 60
_FORMULA = re.compile(r"\s*[=+@-]")


def write_table(result: pa.Table, stream: BinaryIO) -> None:
    lines: list[Sequence[str]] = [[printable(name) for name in result.column_names]]
    lines += zip(*([printable(_shown(cell)) for cell in column] for column in result.columns), strict=True)
    widths = [min(max(map(cell_len, column)), _WIDEST_PADDING) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    is_number = [pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in result.schema.types]
    for line in lines:
        paddings = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = zip(line, paddings, is_number, strict=True)
        text = "  ".join(padding + cell if right else cell + padding for cell, padding, right in cells)
        stream.write(f"{text.rstrip()}\n".encode())
    stream.write(f"({len(result)} {'row' if len(result) == 1 else 'rows'})\n".encode())


def write_csv(result: pa.Table, stream: BinaryIO) -> None:
    text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_cell, result.column_names))
    writer.writerows(map(_csv_cell, row) for row in _rows(result))
    text.detach()


def write_json(result: pa.Table, stream: BinaryIO) -> None:
    names = _distinct_names(result)
    stream.write(b"[")
    for index, row in enumerate(_rows(result)):
        stream.write(f"{',' if index else ''}\n  {_json(dict(zip(names, row, strict=True)))}".encode())
    stream.write(b"\n]\n")


def write_parquet(result: pa.Table, stream: BinaryIO) -> None:
    _distinct_names(result)
    try:
        pq.write_table(result, stream, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise InputError(
            "bad-sql", f"Parquet cannot hold this result: {error}", "Cast that column."
        ) from None


WRITERS = {"table": write_table, "csv": write_csv, "json": write_json, "parquet": write_parquet}


def _distinct_names(result: pa.Table) -> list[str]:
    names = result.column_names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            "bad-sql", f"The result has two columns named {repeated[0]!r}.", "Rename one with AS."
        )
    return names


def _rows(result: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in result.to_batches(max_chunksize=256):
        yield from zip(*([_value(cell) for cell in column] for column in batch.columns), strict=True)


def _value(cell: pa.Scalar) -> Any:
    kind = cell.type
    if not cell.is_valid:
        return None
    # By way of text, a float32 gets its own few digits and not those of the double that holds it.
    if kind == pa.float32():
        return float(str(np.float32(cell.as_py())))
    if kind == VECTOR:
        return cell.values.cast(pa.string()).cast(pa.float64()).to_pylist()
    if pa.types.is_decimal(kind):
        return float(cell.as_py()) if kind.scale else int(cell.as_py())
    if pa.types.is_interval(kind):
        span = cell.as_py()
        return f"P{span.months}M{span.days}DT{span.nanoseconds / 1e9:f}S"
    try:
        if kind == TIME:
            # pyarrow would import pandas for the time zone, which doubles the time of a small query.
            return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=cell.value)
        return cell.as_py()
    except OverflowError:
        raise InputError(
            "bad-sql", "A time lies outside the years 1 to 9999.", "Cast it to VARCHAR."
        ) from None


def _json(value: Any) -> str:
    return json.dumps(plain(value), default=str)


def _shown(cell: pa.Scalar) -> str:
    if not cell.is_valid:
        return "NULL"
    if pa.types.is_list(cell.type):
        items = [_shown(item) for item in cell.values[:_ITEMS_SHOWN]]
        more = [f"... {len(cell)} in all"] if len(cell) > _ITEMS_SHOWN else []
        return f"[{', '.join(items + more)}]"
    return str(_value(cell))


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = _json(value)
    if isinstance(value, str):
        text = "\n".join(map(printable, value.split("\n")))
        return f"'{text}" if _FORMULA.match(text) else text
    return plain(value)
