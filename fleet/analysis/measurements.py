"""Fingerprint rows as comparable measurements: one matrix for each model, SM count, protocol and channel."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fleet.analysis.batches import Batch, Key, averaged
from fleet.analysis.batches import is_set as is_set
from fleet.analysis.vectors import Matrix, Piece, PiecedMatrix

COMPARABLE = list(Key._fields)
# A measurement with more gaps than this is left out, so that it cannot cost the others those positions.
MOST_MISSING = 0.1
_REPEATING = {"gpu_uuid", "run_id", "host", "boot", "condition", "driver", "source", *COMPARABLE} - {
    "sm_count"
}
# Takes a matrix into its care, and returns the way to get it back.
Keeper = Callable[[np.ndarray], Callable[[], np.ndarray]]


@dataclass(frozen=True)
class Measurements:
    """Row i of `vectors` was measured as row i of `about` says. Sorted by UUID, then time.

    `about` has the columns of the measurement's first row, with `gpu_seconds` summed over its `epochs`.
    `positions` says which of the stored values (or, for a histogram, which bins) the columns are.
    `left_out` counts by reason the measurements that are not here.
    From `gather_measurements`, large `vectors` are a `PiecedMatrix`: index it by rows to get arrays.
    """

    model: str
    sm_count: int | None
    protocol: str
    channel: str
    vectors: Any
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
        vectors: Matrix = self.vectors
        chosen = vectors.narrowed(keep) if isinstance(vectors, PiecedMatrix) else vectors[keep]
        return replace(self, vectors=chosen, about=self.about[keep].reset_index(drop=True))

    def under(self, *conditions: str) -> "Measurements":
        return self.where(self.about["condition"].isin(conditions))


@dataclass(frozen=True)
class _Kept:
    """A batch whose vectors are elsewhere. Row i has values where `patterns[pattern[i]]` is true."""

    batch: Batch
    load: Callable[[], np.ndarray]
    patterns: np.ndarray
    pattern: np.ndarray


def group_measurements(rows: pd.DataFrame, per_epoch: bool = False) -> list[Measurements]:
    """A measurement is one unit under one condition, averaged over its epochs unless `per_epoch`."""
    groups = _grouped(averaged(rows, per_epoch), lambda vectors: lambda: vectors)
    return [replace(group, vectors=group.vectors[:]) for group in groups]


def gather_measurements(frames: Iterable[pd.DataFrame], per_epoch: bool, keep: Keeper) -> list[Measurements]:
    """As `group_measurements`, for a history that comes as `compact` frames of whole runs."""
    batches = (batch for rows in frames for batch in averaged(rows, per_epoch))
    return _grouped(batches, keep)


def compact(rows: pd.DataFrame) -> pd.DataFrame:
    """Text as categories, and `unit_id` as a number that tells apart the units of one run."""
    units = pd.factorize(rows["unit_id"], sort=True)[0].astype(np.int32)
    text = [name for name in rows if name in _REPEATING]
    return rows.assign(unit_id=units).astype(dict.fromkeys(text, "category"))


def _grouped(batches: Iterable[Batch], keep: Keeper) -> list[Measurements]:
    groups: dict[Key, list[_Kept]] = defaultdict(list)
    for batch in batches:
        emptied = replace(batch, vectors=np.empty(0))
        groups[batch.key].append(_Kept(emptied, keep(batch.vectors), *_patterns(batch.vectors)))
    return [_joined(key, groups.pop(key)) for key in sorted(groups, key=Key.order)]


def _patterns(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = np.isfinite(vectors)
    if known.all():
        return np.ones((1, vectors.shape[1]), bool), np.zeros(len(vectors), np.uint8)
    pattern = pd.factorize(np.array([row.tobytes() for row in np.packbits(known, axis=1)], object))[0]
    return known[np.unique(pattern, return_index=True)[1]], pattern


def _joined(key: Key, parts: Sequence[_Kept]) -> Measurements:
    left_out: Counter[str] = Counter()
    lengths: Counter[int | None] = Counter()
    for part in parts:
        left_out.update(part.batch.left_out)
        lengths[part.batch.length] += len(part.pattern)
    usual, count = lengths.most_common(1)[0]
    left_out["an unusual number of values"] += lengths.total() - count
    parts = [part for part in parts if part.batch.length == usual]

    positions = np.unique(np.concatenate([part.batch.positions for part in parts]))
    usable, shared = _without_gaps(parts, positions)
    left_out["missing values"] += int((~usable).sum())
    positions = positions[shared]
    pieces = []
    for part in parts:
        _, columns, places = np.intersect1d(part.batch.positions, positions, True, return_indices=True)
        pieces.append(Piece(part.load, columns, places))
    sizes = [len(part.pattern) for part in parts]
    piece = np.repeat(np.arange(len(parts), dtype=np.int32), sizes)
    row = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
    about = _stacked([part.batch.about for part in parts])[usable]
    if len(parts) > 1:
        about = about.sort_values(["gpu_uuid", "measured_at", "run_id"], kind="stable")
    vectors = PiecedMatrix(pieces, piece, row, len(positions)).narrowed(about.index.to_numpy())
    return Measurements(*key, vectors, about.reset_index(drop=True), positions, dict(+left_out))


def _without_gaps(parts: Sequence[_Kept], positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The measurements that have few gaps, and the positions at which all of those have a value."""
    known, counts, starts = [], [], [0]
    for part in parts:
        # A bin that a histogram does not list is known to be empty, unless it has no counts at all.
        laid_out = np.repeat(part.patterns.any(axis=1, keepdims=True), len(positions), axis=1)
        laid_out[:, np.searchsorted(positions, part.batch.positions)] = part.patterns
        known.append(laid_out)
        counts.append(np.bincount(part.pattern, minlength=len(laid_out)))
        starts.append(starts[-1] + len(laid_out))
    patterns, uses = np.concatenate(known), np.concatenate(counts)
    has_values = patterns.any(axis=1)
    usual = 2 * (uses @ patterns) >= uses[has_values].sum()
    usable = has_values & (patterns.sum(axis=1, where=usual) >= (1 - MOST_MISSING) * usual.sum())
    rows = [usable[start:][part.pattern] for start, part in zip(starts, parts, strict=False)]
    return np.concatenate(rows), patterns[usable].all(axis=0)


def _stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """`pd.concat` would spell out every categorical whose categories differ from frame to frame."""

    def column(name: str) -> Any:
        pieces = [frame[name] for frame in frames]
        if isinstance(pieces[0].dtype, pd.CategoricalDtype):
            return pd.api.types.union_categoricals(pieces, sort_categories=True)
        return pd.concat(pieces, ignore_index=True)

    return frames[0] if len(frames) == 1 else pd.DataFrame({name: column(name) for name in frames[0]})
