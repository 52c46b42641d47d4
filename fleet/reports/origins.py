"""What each run put into a report's selection."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fleet.store.arrays import to_list
from fleet.store.schemas import TABLES
from fleet.store.several import Datasets

_COLUMNS = ["run_id", "source", "measured_at", "host", "gpu_uuid", "model", "driver"]


@dataclass
class Origin:
    """The rows of one run that have one `source`."""

    run_id: str
    source: str | None
    first: datetime | None = None
    last: datetime | None = None
    hosts: int = 0
    gpus: int = 0
    models: list[str] = field(default_factory=list)
    drivers: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    rows: int = 0


def origins(datasets: Datasets, filters: Mapping[str, Mapping[str, Any]]) -> list[Origin]:
    """`filters` has each table that counts. Only a run's distinct names are held, and only as Arrow's."""
    found: dict[tuple[str, str | None], Origin] = {}
    names: dict[tuple[str, str | None], dict[str, pa.Array]] = {}
    for table, equal in filters.items():
        columns = [column for column in _COLUMNS if column in TABLES[table].schema.names]
        for run in datasets.batches(table, columns, **equal):
            sources = run["source"].unique()
            for at, source in enumerate(sources.to_pylist()):
                rows = run if len(sources) == 1 else run.filter(pc.is_in(run["source"], sources[at : at + 1]))
                key = run["run_id"][0].as_py(), source
                _add(found.setdefault(key, Origin(*key)), names.setdefault(key, {}), table, rows)
    return [found[key] for key in sorted(found, key=str)]


def _add(origin: Origin, names: dict[str, pa.Array], table: str, rows: pa.Table) -> None:
    for column in {"host", "gpu_uuid", "model", "driver"} & set(rows.column_names):
        new = rows[column].unique().drop_null()
        names[column] = pa.concat_arrays([names[column], new]).unique() if column in names else new
    times = [time for time in (origin.first, origin.last, *to_list(rows["measured_at"].unique())) if time]
    origin.first, origin.last = min(times, default=None), max(times, default=None)
    origin.hosts, origin.gpus = len(names["host"]), len(names.get("gpu_uuid", ()))
    origin.models, origin.drivers = (
        sorted(names[column].to_pylist()) if column in names else [] for column in ("model", "driver")
    )
    origin.tables = sorted([*origin.tables, table])
    origin.rows += len(rows)
