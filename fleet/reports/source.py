"""The rows that a report is made from: filtered, and either all real or all replayed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from fleet.analysis.measurements import COMPARABLE, Measurements, compact, gather_measurements
from fleet.analysis.pooled import Pooled, pool_each
from fleet.errors import InputError
from fleet.records import REAL
from fleet.reports.origins import Origin, origins
from fleet.store.arrays import to_frame
from fleet.store.dataset import Dataset
from fleet.store.schemas import TABLES
from fleet.store.scratch import Scratch
from fleet.store.several import Datasets

if TYPE_CHECKING:
    from fleet.analysis.verdicts.calibration import Calibration

REPLAYED = ["replayed"]
# What makes measurements of the rows of `fingerprints`.
MEASUREMENT_COLUMNS = [
    *COMPARABLE,
    *("gpu_uuid", "host", "boot", "run_id", "step", "unit_id", "replicate", "epoch", "condition"),
    *("measured_at", "source", "busy", "disturbed", "values", "bins"),
]
# Small runs are taken together up to this size, since every frame has a fixed cost.
_FRAME_BYTES = 32 << 20


class SeveralDatasets(InputError):
    """A kind of report that takes one dataset was given more."""


@dataclass(frozen=True)
class Source:
    """`filters` are keywords of `Dataset.read`; each applies to the tables that have its column.

    `tables` are those whose rows decide between real and replayed.
    """

    datasets: Datasets
    filters: dict[str, Any]
    calibrations: Sequence["Calibration"]
    tables: Sequence[str] = ("fingerprints",)
    conditions: Sequence[str] = ("baseline",)
    per_epoch: bool = False
    allow_config_mismatch: bool = False

    @property
    def dataset(self) -> Dataset:
        """For the reports that rest on one dataset's own account of its dies."""
        if len(self.datasets.members) > 1:
            raise SeveralDatasets(
                "one-dataset",
                "This report rests on the dies that one dataset has enrolled.",
                "Give --dataset once, or join the datasets with `fleet export`.",
            )
        return self.datasets.members[0]

    @cached_property
    def origins(self) -> list[Origin]:
        """Where the selected rows of `tables` came from, before replays are set aside."""
        return origins(self.datasets, {table: self._filters(table) for table in self.tables})

    @cached_property
    def replayed(self) -> bool:
        """True when there are no real rows. Records of units count only where nothing was measured."""
        deciding = [origin for origin in self.origins if origin.models] or self.origins
        return {origin.source for origin in deciding} == set(REPLAYED)

    @property
    def sources(self) -> list[str]:
        return REPLAYED if self.replayed else REAL

    def read(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> pd.DataFrame:
        """The selected rows. A keyword here replaces the user's filter on that column; None lifts it."""
        return to_frame(self.datasets.arrow(table, columns, **self._keywords(table, equal)))

    def batches(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> Iterator[pa.Table]:
        """As `read`, in Arrow tables of one or a few whole runs, oldest first."""
        held: list[pa.Table] = []
        size = 0
        for rows in self.datasets.batches(table, columns, **self._keywords(table, equal)):
            held.append(rows)
            size += rows.get_total_buffer_size()
            if size >= _FRAME_BYTES:
                yield pa.concat_tables(held)
                held, size = [], 0
        if held:
            yield pa.concat_tables(held)

    def frames(
        self, table: str, columns: Sequence[str] | None = None, **equal: Any
    ) -> Iterator[pd.DataFrame]:
        return map(to_frame, self.batches(table, columns, **equal))

    @cached_property
    def measurements(self) -> list[Measurements]:
        """The selected fingerprints under every condition; `Measurements.under` picks among them."""
        return self.measured()

    def measured(self, **equal: Any) -> list[Measurements]:
        frames = self.frames("fingerprints", [*MEASUREMENT_COLUMNS, "driver", "gpu_seconds"], **equal)
        groups = gather_measurements(map(compact, frames), self.per_epoch, Scratch().keep)
        pa.default_memory_pool().release_unused()
        return groups

    @cached_property
    def pooled(self) -> list[Pooled]:
        """Kept, because several reports show it. A group with no usable measurement stays, to say why."""
        groups = (group.under(*self.conditions) for group in self.measurements)
        return pool_each([group for group in groups if len(group) or group.left_out])

    @cached_property
    def _hosts_of_the_models(self) -> list[str]:
        filters = {name: self.filters.get(name) for name in ("model", "host", "run_id", "since")}
        batches = self.datasets.batches("fingerprints", ["host"], **filters)
        return list({host for rows in batches for host in rows["host"].unique().to_pylist()} - {None})

    def _keywords(self, table: str, equal: dict[str, Any]) -> dict[str, Any]:
        return self._filters(table) | {"source": self.sources} | equal

    def _filters(self, table: str) -> dict[str, Any]:
        known = {*TABLES[table].schema.names, "group", "since", "until"}
        filters = {name: value for name, value in self.filters.items() if name in known}
        if "model" not in known and self.filters.get("model"):
            filters["host"] = self._hosts_of_the_models
        return filters
