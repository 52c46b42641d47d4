"""The rows that a report is made from: filtered, and either all real or all replayed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from fleet.analysis.measurements import Measurements, group_measurements
from fleet.analysis.pooled import Pooled, pool
from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.identification import Die
from fleet.store.schemas import TABLES

if TYPE_CHECKING:
    from fleet.store.dataset import Dataset

REAL = ["measured", "imported"]
REPLAYED = ["replayed"]
_ORIGIN = ["run_id", "source", "measured_at", "host", "gpu_uuid", "model", "driver"]


@dataclass(frozen=True)
class Source:
    """`filters` are keywords of `Dataset.read`; each applies to the tables that have its column.

    `tables` are those whose rows decide between real and replayed. `charts` is set when a page will be
    made: leave out any work that only a chart needs when it is not.
    """

    dataset: "Dataset"
    filters: dict[str, Any]
    calibrations: Sequence[Calibration]
    enrolled: Callable[[], list[Die]]
    tables: Sequence[str] = ("fingerprints",)
    conditions: Sequence[str] = ("baseline",)
    per_epoch: bool = False
    charts: bool = False
    allow_config_mismatch: bool = False

    @cached_property
    def origins(self) -> pd.DataFrame:
        """Where each selected row of `tables` came from, before replays are set aside."""

        def of(table: str) -> pd.DataFrame:
            columns = [column for column in _ORIGIN if column in TABLES[table].schema.names]
            return self.dataset.read(table, columns, **self._filters(table)).assign(table=table)

        return pd.concat(map(of, self.tables), ignore_index=True).reindex(columns=[*_ORIGIN, "table"])

    @cached_property
    def replayed(self) -> bool:
        """True when there are no real rows. Records of units count only where nothing was measured."""
        measured = self.origins["model"].notna()
        return list(self.origins["source"][measured | ~measured.any()].unique()) == REPLAYED

    @property
    def sources(self) -> list[str]:
        return REPLAYED if self.replayed else REAL

    def read(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> pd.DataFrame:
        """The selected rows. A keyword here replaces the user's filter on that column; None lifts it."""
        origin = {"source": self.sources}
        return self.dataset.read(table, columns, **self._filters(table) | origin | equal)

    @cached_property
    def measurements(self) -> list[Measurements]:
        """The selected fingerprints under every condition; `Measurements.under` picks among them."""
        groups = group_measurements(self.read("fingerprints"), self.per_epoch)
        # Arrow would keep the rows' memory, which is as large as the matrices.
        pa.default_memory_pool().release_unused()
        return groups

    @cached_property
    def pooled(self) -> list[Pooled]:
        """Kept, because several reports show it. A group with no usable measurement stays, to say why."""
        groups = (group.under(*self.conditions) for group in self.measurements)
        return [pool(group) for group in groups if len(group) or group.left_out]

    def _filters(self, table: str) -> dict[str, Any]:
        known = {*TABLES[table].schema.names, "group", "since", "until"}
        filters = {name: value for name, value in self.filters.items() if name in known}
        if "model" not in known and (models := self.filters.get("model")):
            rows = self.dataset.read("fingerprints", ["host"], model=models, host=filters.get("host"))
            filters["host"] = rows["host"].dropna().unique()
        return filters
