"""Fingerprint rows as comparable measurements: one matrix for each model, SM count, protocol and channel."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fleet.analysis.distances import members_of

COMPARABLE = ["model", "sm_count", "protocol", "channel"]
ONE_MEASUREMENT = ["gpu_uuid", "run_id", "unit_id", "condition"]
_ORDER = ["gpu_uuid", "measured_at", "run_id", "step", "replicate", "unit_id", "condition", "epoch"]
# A measurement with more gaps than this is left out, so that it cannot cost the others those positions.
MOST_MISSING = 0.1
# The level of these follows the voltage and the clock. Only the pattern across SMs is the die's.
LEVELLED = ("latency", "sag")
BLOCK = 512


@dataclass(frozen=True)
class Measurements:
    """Row i of `vectors` was measured as row i of `about` says. Sorted by UUID, then time.

    `about` has the columns of the measurement's first row, with `gpu_seconds` summed over its `epochs`.
    `positions` says which of the stored values (or, for a histogram, which bins) the columns are.
    `left_out` counts by reason the measurements that are not here.
    """

    model: str
    sm_count: int | None
    protocol: str
    channel: str
    vectors: np.ndarray
    about: pd.DataFrame
    positions: np.ndarray
    left_out: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.about)

    @property
    def labels(self) -> np.ndarray:
        return self.about["gpu_uuid"].to_numpy(dtype=object)

    def where(self, keep: np.ndarray | pd.Series) -> "Measurements":
        keep = np.asarray(keep, dtype=bool)
        if keep.all():
            return self
        return replace(self, vectors=self.vectors[keep], about=self.about[keep].reset_index(drop=True))

    def under(self, *conditions: str) -> "Measurements":
        return self.where(self.about["condition"].isin(conditions))


def group_measurements(rows: pd.DataFrame, per_epoch: bool = False) -> list[Measurements]:
    """A measurement is one unit under one condition, averaged over its epochs unless `per_epoch`."""
    if rows.empty:
        return []
    rows = rows.sort_values([column for column in _ORDER if column in rows], kind="stable")
    identity = [*ONE_MEASUREMENT, "epoch"] if per_epoch else ONE_MEASUREMENT
    return [_measure(part, identity) for _, part in rows.groupby(COMPARABLE, dropna=False, observed=True)]


def blocks(count: int) -> Iterator[slice]:
    """Slices short enough that a temporary copy of each is cheap."""
    return (slice(start, start + BLOCK) for start in range(0, count, BLOCK))


def is_set(rows: pd.DataFrame, flag: str) -> np.ndarray:
    """A flag that was not recorded counts as clear."""
    return rows[flag].isin([True]).to_numpy() if flag in rows else np.zeros(len(rows), dtype=bool)


def _measure(rows: pd.DataFrame, identity: list[str]) -> Measurements:
    model, sm_count, protocol, channel = rows.iloc[0][COMPARABLE]
    model, protocol, channel = ("unnamed" if pd.isna(name) else name for name in (model, protocol, channel))
    histogram = "bins" in rows and bool(_lengths(rows["bins"]).any())
    rows, left_out = _usable(rows, identity, histogram)
    owner = _owners(rows, identity)
    about = rows.drop(columns=["values", "bins"], errors="ignore")[~pd.Series(owner).duplicated().to_numpy()]
    about = about.reset_index(drop=True).assign(epochs=np.bincount(owner))
    if "gpu_seconds" in rows:
        about["gpu_seconds"] = np.bincount(owner, rows["gpu_seconds"].to_numpy(float, na_value=np.nan))
    vectors, positions = (_shares if histogram and len(rows) else _means)(rows, owner)
    if channel in LEVELLED and vectors.size:
        vectors -= vectors.mean(axis=1, keepdims=True)
    sm_count = None if pd.isna(sm_count) else int(sm_count)
    return _without_gaps(
        Measurements(model, sm_count, protocol, channel, vectors, about, positions, left_out)
    )


def _lengths(lists: pd.Series) -> np.ndarray:
    return np.array([len(item) if hasattr(item, "__len__") else 0 for item in lists], dtype=np.int64)


def _owners(rows: pd.DataFrame, identity: list[str]) -> np.ndarray:
    return rows.groupby(identity, dropna=False, sort=False, observed=True).ngroup().to_numpy(np.int64)


def _usable(rows: pd.DataFrame, identity: list[str], histogram: bool) -> tuple[pd.DataFrame, dict[str, int]]:
    lengths = _lengths(rows["values"])
    usual = Counter(lengths[lengths > 0].tolist()).most_common(1) or [(0, 0)]
    faults = {
        "the GPU was busy": is_set(rows, "busy"),
        "no UUID": rows["gpu_uuid"].isna().to_numpy(),
        "no values": lengths == 0,
        "an unusual number of values": lengths != (_lengths(rows["bins"]) if histogram else usual[0][0]),
    }
    owner = _owners(rows, identity)
    keep = np.ones(len(rows), dtype=bool)
    left_out = {}
    for reason, faulty in faults.items():
        spoiled = np.unique(owner[faulty & keep])
        if len(spoiled):
            left_out[reason] = len(spoiled)
            keep &= ~np.isin(owner, spoiled)
    return rows[keep], left_out


def _means(rows: pd.DataFrame, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = rows["values"].to_numpy(dtype=object)
    width = len(values[0]) if len(values) else 0
    members = members_of(owner)
    vectors = np.empty((len(members), width), dtype=np.float32)
    with np.errstate(invalid="ignore"):
        for index, epochs in members.items():
            if len(epochs) == 1:
                vectors[index] = values[epochs[0]]
            else:
                stacked = np.array(list(values[epochs]), dtype=np.float64)
                known = np.isfinite(stacked)
                vectors[index] = stacked.sum(axis=0, where=known) / known.sum(axis=0)
    return vectors, np.arange(width)


def _shares(rows: pd.DataFrame, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sparse counts laid out on the union of their bins, as shares of each input's total."""
    bins, column = np.unique(np.concatenate(list(rows["bins"])), return_inverse=True)
    counts = np.zeros((owner.max() + 1, len(bins)), dtype=np.float32)
    np.add.at(
        counts, (np.repeat(owner, _lengths(rows["bins"])), column), np.concatenate(list(rows["values"]))
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        for number in np.unique(bins >> 32):
            of_input = (bins >> 32) == number
            counts[:, of_input] /= counts[:, of_input].sum(axis=1, keepdims=True)
    return counts, bins


def _without_gaps(group: Measurements) -> Measurements:
    """Keeps the positions that every measurement has, once the measurements with many gaps are gone."""
    if all(np.isfinite(group.vectors[block]).all() for block in blocks(len(group))):
        return group
    known = np.isfinite(group.vectors)
    has_values = known.any(axis=1)
    usual = 2 * known.sum(axis=0) >= has_values.sum()
    keep = has_values & (known.sum(axis=1, where=usual) >= (1 - MOST_MISSING) * usual.sum())
    shared = known.all(axis=0, where=keep[:, None])
    # Packed in place, since the matrix may fill half the memory. Writing never overtakes reading.
    rows, width = np.flatnonzero(keep), int(shared.sum())
    packed = group.vectors.reshape(-1)[: len(rows) * width].reshape(len(rows), width)
    for block in blocks(len(rows)):
        packed[block] = group.vectors[rows[block]][:, shared]
    return replace(
        group,
        vectors=packed,
        about=group.about[keep].reset_index(drop=True),
        positions=group.positions[shared],
        left_out=group.left_out | ({} if keep.all() else {"missing values": int((~keep).sum())}),
    )
