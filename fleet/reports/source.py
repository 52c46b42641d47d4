"""The rows that a report is made from: filtered, and either all real or all replayed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from fleet.analysis.measurements import Measurements, group_measurements
from fleet.analysis.pooled import Pooled, pool
from fleet.store.schemas import TABLES

if TYPE_CHECKING:
    from fleet.store.dataset import Dataset

REAL = ["measured", "imported"]
REPLAYED = ["replayed"]


@dataclass(frozen=True)
class Source:
    """`filters` are keywords of `Dataset.read`; each applies to the tables that have its column.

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
        parts = [self.dataset.read(table, ["source"], **self._filters(table)) for table in self.tables]
        return pd.concat(parts)["source"].value_counts()

    @property
    def replayed(self) -> bool:
        return list(self.origins.index) == REPLAYED

    def read(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> pd.DataFrame:
        """The selected rows. A keyword here replaces the user's filter on that column; None lifts it."""
        origin = {"source": REPLAYED if self.replayed else REAL}
        return self.dataset.read(table, columns, **self._filters(table) | origin | equal)

    @cached_property
    def measurements(self) -> list[Measurements]:
        """The selected fingerprints under every condition; `Measurements.under` picks among them."""
        return group_measurements(self.read("fingerprints"), self.per_epoch)

    @cached_property
    def pooled(self) -> list[Pooled]:
        """Kept, because several reports show it. A group with no usable measurement stays, to say why."""
        groups = (group.under(*self.conditions) for group in self.measurements)
        return [pool(group) for group in groups if len(group) or group.left_out]

    def _filters(self, table: str) -> dict[str, Any]:
        known = {*TABLES[table].schema.names, "group", "since", "until"}
        filters = {name: value for name, value in self.filters.items() if name in known}
        if "model" not in known and (models := self.filters.get("model")):
            filters["host"] = (
                self.dataset.read("fingerprints", ["host"], model=models)["host"].dropna().unique()
            )
        return filters
