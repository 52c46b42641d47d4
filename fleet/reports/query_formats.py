"""A query's result as a terminal table, CSV, JSON or Parquet."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from operator import add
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
_NOT_FINITE = re.compile("NaN|-?Infinity")


def write_table(result: pa.Table, stream: BinaryIO) -> None:
    lines: list[Sequence[str]] = [[printable(name) for name in result.column_names]]
    lines += _rows(result, lambda cell: printable(_shown(cell)))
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
    try:
        writer.writerow(map(_csv_text, result.column_names))
        writer.writerows(_rows(result, _csv_cell))
    finally:
        text.detach()


def write_json(result: pa.Table, stream: BinaryIO) -> None:
    keys = [f"{json.dumps(name)}: " for name in _distinct_names(result)]
    stream.write(b"[")
    for index, row in enumerate(_rows(result, _json)):
        stream.write(f"{',' if index else ''}\n  {{{', '.join(map(add, keys, row))}}}".encode())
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


def _rows(result: pa.Table, convert: Callable[[pa.Scalar], Any]) -> Iterator[tuple[Any, ...]]:
    """Most columns repeat a few values, so each distinct one is converted once."""

    def converted(column: pa.Array) -> list[Any]:
        kind = column.type
        if not (pa.types.is_string(kind) or pa.types.is_primitive(kind)) or pa.types.is_interval(kind):
            return list(map(convert, column))
        encoded = column.dictionary_encode(null_encoding="encode")
        distinct = list(map(convert, encoded.dictionary))
        return [distinct[index] for index in encoded.indices.to_pylist()]

    for batch in result.to_batches(max_chunksize=2048):
        yield from zip(*map(converted, batch.columns), strict=True)


def _value(cell: pa.Scalar) -> Any:
    kind = cell.type
    if not cell.is_valid:
        return None
    # By way of text, a float32 gets its own few digits and not those of the double that holds it.
    if kind == pa.float32():
        return float(str(np.float32(cell.as_py())))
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


def _json(cell: pa.Scalar) -> str:
    if cell.type == VECTOR and cell.is_valid:
        # Arrow writes a float32 with its own few digits.
        numbers = cell.values.cast(pa.string()).cast(pa.float64()).to_pylist()
        return _NOT_FINITE.sub("null", json.dumps(numbers))
    return json.dumps(plain(_value(cell)), default=str)


def _shown(cell: pa.Scalar) -> str:
    if not cell.is_valid:
        return "NULL"
    if pa.types.is_list(cell.type):
        items = [_shown(item) for item in cell.values[:_ITEMS_SHOWN]]
        more = [f"... {len(cell)} in all"] if len(cell) > _ITEMS_SHOWN else []
        return f"[{', '.join(items + more)}]"
    return str(_value(cell))


def _csv_cell(cell: pa.Scalar) -> Any:
    value = _json(cell) if pa.types.is_nested(cell.type) and cell.is_valid else _value(cell)
    return _csv_text(value) if isinstance(value, str) else plain(value)


def _csv_text(value: str) -> str:
    text = value if value.isprintable() else "\n".join(map(printable, value.split("\n")))
    return f"'{text}" if _FORMULA.match(text) else text
