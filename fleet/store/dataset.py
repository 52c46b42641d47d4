"""A dataset: tables of Hive-partitioned Parquet under one root."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from errno import EDQUOT, ENOSPC
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fleet.errors import InputError, StoreError
from fleet.records import Row
from fleet.store.addresses import open_storage
from fleet.store.parquet import DataFile, describe, opened, write_file
from fleet.store.partitions import exact_value, folder_path
from fleet.store.rows import definition, to_arrow
from fleet.store.schemas import TABLES
from fleet.store.snapshot import live_files, retrying

if TYPE_CHECKING:
    import pandas as pd

# An older release writes nothing after a newer one, so a table's latest files settle its version.
_FILES_CHECKED_BEFORE_WRITING = 16


def new_run_id() -> str:
    return f"run-{_stamp(2)}"


def _stamp(random_bytes: int) -> str:
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond:05x}{secrets.token_hex(random_bytes)}"


class Dataset:
    """`location` names it and is safe to show. `address` opens it again, and may hold credentials."""

    def __init__(self, location: str | Path) -> None:
        self.storage = open_storage(location)
        self.location = self.storage.location
        self.address = str(location) if "://" in self.location else self.location
        self._version_checked = False

    def __repr__(self) -> str:
        return f"Dataset({self.location!r})"

    def append(self, table: str, rows: Sequence[Row] | pa.Table) -> None:
        """Add one file to each partition that the rows belong to. If that fails, nothing is added."""
        try:
            data = rows if isinstance(rows, pa.Table) else to_arrow(table, rows)
        except ValueError as error:
            raise StoreError("bad-rows", f"Rows do not fit the table {table}: {error}.") from None
        columns = definition(table).partitions
        members = defaultdict(list)
        for index, partition in enumerate(data.select(columns).to_pylist()):
            members[tuple(partition.values())].append(index)
        writers = {}
        for values, indices in members.items():
            if None in values:
                raise StoreError("bad-rows", f"Every row of {table} needs {' and '.join(columns)}.")
            partition = dict(zip(columns, values, strict=True))
            path = f"{folder_path(table, partition)}/part-{_stamp(4)}.parquet"
            chunk = data if len(members) == 1 else data.take(indices)
            writers[path] = partial(write_file, table, partition, [chunk])
        if writers:
            with self.changing():
                self.storage.put(writers)

    def arrow(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> pa.Table:
        """Rows whose columns equal a value, or one of a list. Also takes `group`, `since` and `until`."""
        from fleet.store.selection import Selection

        selection = Selection(table, columns, equal)
        with self.reading():
            return retrying(
                lambda: selection.gather(self.storage, live_files(self.storage, table, selection.partitions))
            )

    def read(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> "pd.DataFrame":
        """As `arrow`, but a DataFrame. Each vector is a read-only NumPy array."""
        return to_frame(self.arrow(table, columns, **equal))

    def sql(self, query: str) -> pa.Table:
        """The result of a DuckDB query over the tables and views."""
        from fleet.store.sql import run_query

        with self.reading():
            return retrying(partial(run_query, self.storage, query))

    def files(self, table: str) -> list[DataFile]:
        with self.reading():
            return retrying(partial(live_files, self.storage, table, {}))

    def runs(self) -> list[str]:
        """Oldest first. Imported runs have no time, and come before the others."""

        def read() -> set[str]:
            runs = set()
            for table in TABLES:
                for path in self.storage.files(table):
                    if (folder := path.split("/")[-2]).startswith("run_id="):
                        runs.add(exact_value(folder) or describe(self.storage, path).partition["run_id"])
            return runs

        with self.reading():
            return sorted(retrying(read), key=lambda run: (not run.startswith("import-"), run))

    def named_runs(self, names: str | Sequence[str] | None) -> list[str] | None:
        """The runs that a user named, with "latest" spelled out. None if they named none."""
        if not names:
            return None
        known = self.runs()
        given = [names] if isinstance(names, str) else names
        runs = [known[-1] if name == "latest" and known else name for name in given]
        for run in runs:
            if run not in known:
                close = get_close_matches(run, known, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known[-15:])}."
                raise InputError("unknown-run", f"There is no run {run!r}.", hint if known else "")
        return runs

    @contextmanager
    def writing(self, run_id: str) -> Iterator[None]:
        """Mark a run as in progress, so that compaction leaves it alone."""
        with ExitStack() as stack:
            with self.changing():
                stack.enter_context(self.storage.marking(run_id))
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Insist that the dataset exists, and turn the file system's faults into StoreError."""
        try:
            if not self.storage.exists():
                raise StoreError(
                    "no-dataset",
                    f"There is no dataset at {self.location}.",
                    "Name one with --dataset, or make one with `fleet run` or `fleet import`.",
                )
            yield
        except (OSError, pa.ArrowInvalid) as error:
            raise StoreError(
                "dataset-unreadable",
                f"Cannot read {self.location}: {error}",
                "Check the location, and your permissions or credentials.",
            ) from None

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Refuse a dataset of a newer format, and turn the file system's faults into StoreError."""
        try:
            if not self._version_checked:
                self._refuse_newer_format()
                self._version_checked = True
            yield
        except (OSError, pa.ArrowInvalid) as error:
            if getattr(error, "errno", None) in (ENOSPC, EDQUOT):
                raise StoreError(
                    "disk-full", f"There is no space left for {self.location}.", "Free some, and go on."
                ) from None
            raise StoreError(
                "dataset-unwritable",
                f"Cannot write to {self.location}: {error}",
                "Check the location, and your permissions or credentials.",
            ) from None

    def _refuse_newer_format(self) -> None:
        for entry in self.storage.entries():
            if entry.base_name not in TABLES:
                continue
            files = self.storage.files(entry.base_name)
            for path in sorted(files, key=lambda path: files[path].mtime_ns)[-_FILES_CHECKED_BEFORE_WRITING:]:
                try:
                    with suppress(FileNotFoundError), opened(self.storage, path):
                        pass
                except StoreError as error:
                    # An old damaged file is no reason to lose new results.
                    if error.code == "newer-format":
                        raise


def to_frame(rows: pa.Table) -> "pd.DataFrame":
    """Lists become views of Arrow's memory, chunk by chunk; `to_pandas` would copy every vector."""
    import numpy as np
    import pandas as pd

    def convert(column: pa.ChunkedArray) -> Any:
        if pa.types.is_list(column.type) and len(column):
            return np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks])
        return column.to_pandas()

    frame = pd.DataFrame(dict(enumerate(map(convert, rows.columns))), copy=False)
    return frame.set_axis(rows.column_names, axis="columns")
