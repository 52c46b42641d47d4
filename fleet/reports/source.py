"""The rows that a report is made from: filtered, and either all real or all replayed."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fleet.analysis.measurements import Measurements, group_measurements
from fleet.store.schemas import TABLES

if TYPE_CHECKING:
    from fleet.store.dataset import Dataset

REAL = ["measured", "imported"]
REPLAYED = ["replayed"]


@dataclass(frozen=True)
class Source:
    """`filters` are keywords of `Dataset.arrow`; each applies to the tables that have its column.

    `tables` are those whose rows decide between real and replayed. `charts` is set when a page will be
    made: leave out any work that only a chart needs when it is not.
    """

    dataset: "Dataset"
    filters: dict[str, Any]
    tables: Sequence[str] = ("fingerprints",)
    conditions: Sequence[str] = ("baseline",)
    per_epoch: bool = False
    charts: bool = False

    @cached_property
    def origins(self) -> pd.Series:
        """The number of selected rows from each source, before replays are set aside."""
        columns = [self._arrow(table, ["source"]) for table in self.tables]
        return pa.concat_tables(columns).to_pandas()["source"].value_counts()

    @property
    def replayed(self) -> bool:
        return list(self.origins.index) == REPLAYED

    def read(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> pd.DataFrame:
        """The selected rows. A keyword here replaces the user's filter on that column; None lifts it."""
        rows = self._arrow(table, columns, source=REPLAYED if self.replayed else REAL, **equal)
        if "values" not in rows.column_names or not pa.types.is_list(rows["values"].type):
            return rows.to_pandas()
        return rows.drop_columns("values").to_pandas().assign(values=_views(rows["values"]))

    @cached_property
    def measurements(self) -> list[Measurements]:
        """The selected fingerprints under every condition; `Measurements.under` picks among them."""
        return group_measurements(self.read("fingerprints"), self.per_epoch)

    def _arrow(self, table: str, columns: Sequence[str] | None, **equal: Any) -> pa.Table:
        known = {*TABLES[table].schema.names, "group", "since", "until"}
        filters = {name: value for name, value in self.filters.items() if name in known}
        return self.dataset.arrow(table, None if columns is None else list(columns), **filters | equal)


def _views(lists: pa.ChunkedArray) -> np.ndarray:
    """Each list as a view of Arrow's own buffer: pandas would copy them all."""
    views = np.empty(len(lists), dtype=object)
    row = 0
    for chunk in lists.chunks:
        flat, offsets = chunk.values.to_numpy(zero_copy_only=False), chunk.offsets.to_pylist()
        for start, end in itertools.pairwise(offsets):
            views[row] = flat[start:end]
            row += 1
    return views
