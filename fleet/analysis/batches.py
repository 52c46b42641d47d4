"""Stored rows as measurements, a few runs at a time: all that needs no other run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fleet.analysis.distances import members_of

ONE_MEASUREMENT = ["gpu_uuid", "run_id", "unit_id", "condition"]
_ORDER = ["gpu_uuid", "measured_at", "run_id", "step", "replicate", "unit_id", "condition", "epoch"]
# The level of these follows the voltage and the clock. Only the pattern across SMs is the die's.
LEVELLED = ("latency", "sag", "burst")


class Key(NamedTuple):
    """What measurements must have in common to be compared."""

    model: str
    sm_count: int | None
    protocol: str
    channel: str

    def order(self) -> tuple[str, float, str, str]:
        return self.model, np.inf if self.sm_count is None else self.sm_count, self.protocol, self.channel


@dataclass(frozen=True)
class Batch:
    """Measurements with one key and one stored `length`, which is None for histograms. Gaps are NaN."""

    key: Key
    length: int | None
    vectors: np.ndarray
    about: pd.DataFrame
    positions: np.ndarray
    left_out: dict[str, int]


def averaged(rows: pd.DataFrame, per_epoch: bool = False, facts: list[str] | None = None) -> Iterator[Batch]:
    """Each batch is sorted by UUID, then time. A key with no usable measurement has an empty one.

    `facts` are the columns to keep in `about`: by default all.
    """
    if rows.empty:
        return
    rows = rows.sort_values([column for column in _ORDER if column in rows], kind="stable")
    values = rows["values"].to_numpy(dtype=object)
    bins = rows["bins"].to_numpy(dtype=object) if "bins" in rows else np.full(len(rows), None)
    lengths, bin_counts = _lengths(values), _lengths(bins)
    measurement = _numbered(rows, [*ONE_MEASUREMENT, "epoch"] if per_epoch else ONE_MEASUREMENT)
    faults = {
        "the GPU was busy": is_set(rows, "busy") | is_set(rows, "disturbed"),
        "no UUID": rows["gpu_uuid"].isna().to_numpy(),
        "no values": lengths == 0,
    }
    names = rows[list(Key._fields)]
    kept = rows[facts] if facts else rows.drop(columns=["values", "bins", *Key._fields], errors="ignore")
    for members in members_of(_numbered(rows, list(Key._fields))).values():
        key, histogram = _key(*names.iloc[members[0]]), bool(bin_counts[members].any())
        _, first, owner = np.unique(measurement[members], return_index=True, return_inverse=True)
        expected = bin_counts[members] if histogram else lengths[members[first[owner]]]
        own_faults = {reason: faulty[members] for reason, faulty in faults.items()}
        usable, left_out = _usable(
            owner, own_faults | {"an unusual number of values": lengths[members] != expected}
        )
        members = members[usable]
        alike = {None: np.arange(len(members))} if histogram else members_of(lengths[members])
        for length, among in (alike if len(members) else {0: members}).items():
            chosen = members[among]
            _, first, owner = np.unique(measurement[chosen], return_index=True, return_inverse=True)
            if length is None:
                vectors, positions = _shares(values[chosen], bins[chosen], owner)
            else:
                vectors, positions = _means(values[chosen], first, owner, length), np.arange(length)
            if key.channel in LEVELLED and vectors.size:
                _level(vectors)
            yield Batch(key, length, vectors, _about(kept, chosen, first, owner), positions, left_out)
            left_out = {}


def is_set(rows: pd.DataFrame, flag: str) -> np.ndarray:
    """A flag that was not recorded counts as clear."""
    return rows[flag].isin([True]).to_numpy() if flag in rows else np.zeros(len(rows), dtype=bool)


def _key(model: str, sm_count: float, protocol: str, channel: str) -> Key:
    model, protocol, channel = ("unnamed" if pd.isna(name) else name for name in (model, protocol, channel))
    return Key(model, None if pd.isna(sm_count) else int(sm_count), protocol, channel)


def _lengths(lists: np.ndarray) -> np.ndarray:
    lengths = np.zeros(len(lists), np.int64)
    present = pd.notna(lists)
    lengths[present] = np.fromiter(map(len, lists[present]), np.int64)
    return lengths


def _numbered(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """The same number for rows that agree in these columns, in order of appearance."""
    return rows.groupby(columns, dropna=False, sort=False, observed=True).ngroup().to_numpy(np.int64)


def _usable(owner: np.ndarray, faults: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, int]]:
    """One faulty epoch spoils its measurement."""
    keep, left_out = np.ones(len(owner), dtype=bool), {}
    for reason, faulty in faults.items():
        spoiled = np.unique(owner[faulty & keep])
        if len(spoiled):
            left_out[reason] = len(spoiled)
            keep &= ~np.isin(owner, spoiled)
    return keep, left_out


def _about(facts: pd.DataFrame, rows: np.ndarray, first: np.ndarray, owner: np.ndarray) -> pd.DataFrame:
    about = facts.take(rows[first]).reset_index(drop=True)
    about["epochs"] = np.bincount(owner).astype(np.int32)
    if "gpu_seconds" in facts:
        about["gpu_seconds"] = np.bincount(owner, facts["gpu_seconds"].to_numpy(float, na_value=np.nan)[rows])
    return about


def _means(values: np.ndarray, first: np.ndarray, owner: np.ndarray, width: int) -> np.ndarray:
    if not len(values):
        return np.empty((0, 0), np.float32)
    vectors = np.concatenate(values[first].tolist(), dtype=np.float32).reshape(len(first), width)
    if len(first) < len(values):
        with np.errstate(invalid="ignore"):
            for index, epochs in members_of(owner).items():
                stacked = np.array(values[epochs].tolist(), dtype=np.float64)
                known = np.isfinite(stacked)
                vectors[index] = stacked.sum(axis=0, where=known) / known.sum(axis=0)
    return vectors


def _level(vectors: np.ndarray) -> None:
    known = np.isfinite(vectors)
    with np.errstate(invalid="ignore", over="ignore"):
        vectors -= (vectors.sum(axis=1, where=known, dtype=np.float64) / known.sum(axis=1))[:, None]


def _shares(values: np.ndarray, bins: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sparse counts laid out on the union of their bins, as shares of each input's total."""
    column, union = pd.factorize(np.concatenate(bins.tolist()), sort=True)
    shape = owner.max() + 1, len(union)
    cells = np.repeat(owner, _lengths(bins)) * len(union) + column
    counts = np.bincount(cells, np.concatenate(values.tolist()), shape[0] * shape[1]).reshape(shape)
    starts = np.unique(union >> 32, return_index=True)[1]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for of_input in np.split(counts, starts[1:], axis=1):
            of_input /= of_input.sum(axis=1, keepdims=True)
        return counts.astype(np.float32), union
