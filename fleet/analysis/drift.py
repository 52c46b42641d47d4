"""How far each GPU's visits lie from its first, worked out as the history goes by."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fleet.analysis.batches import Batch, Key
from fleet.analysis.distances import centroids, gaps
from fleet.analysis.measurements import MOST_MISSING
from fleet.analysis.outcomes import UNKNOWN_DIE


@dataclass(frozen=True)
class Drift:
    """Root-mean-square distances from each GPU's first visit; `neighbour_distance` gives them a scale.

    Every visit is a point. The other figures leave out the `other_die_visits`, which are no drift.
    """

    model: str
    sm_count: int | None
    protocol: str
    channel: str
    chips: int
    later_visits: int
    other_die_visits: int
    median_distance: float | None
    largest_distance: float | None
    neighbour_distance: float | None
    points: pd.DataFrame


class Drifts:
    """Holds a vector for each GPU and channel, and a number for each visit."""

    def __init__(self) -> None:
        self._trails: dict[Key, dict[int | None, _Trail]] = defaultdict(dict)

    def add(self, batch: Batch) -> None:
        """`about["visit"]` numbers the visits in order of time, and is -1 for a measurement of none."""
        if batch.vectors.size:
            self._trails[batch.key].setdefault(batch.length, _Trail(batch.length is None)).add(batch)

    def results(self, visits: pd.DataFrame, dies: np.ndarray) -> list[Drift]:
        """`dies` tells for each visit which die was found. A channel with no second visit has no result."""
        found = []
        for key in sorted(self._trails, key=Key.order):
            usual = max(self._trails[key].values(), key=lambda trail: sum(map(len, trail.visits)))
            if result := usual.result(key, visits, dies):
                found.append(result)
        return found


class _Trail:
    def __init__(self, histogram: bool) -> None:
        self.histogram = histogram
        self.positions = np.empty(0, np.int64)
        self.row_of: dict[str, int] = {}
        self.firsts = np.empty((0, 0), np.float32)
        self.visits: list[np.ndarray] = []
        self.rows: list[np.ndarray] = []
        self.squares: list[np.ndarray] = []

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, batch: Batch) -> None:
        usable = np.flatnonzero(batch.about["visit"].to_numpy() >= 0)
        # A sum is finite only if all its terms are, and is quicker to take than to test each.
        if not np.isfinite(batch.vectors.sum()):
            counts = np.isfinite(batch.vectors).sum(axis=1)
            usable = usable[counts[usable] >= max((1 - MOST_MISSING) * np.median(counts), 1)]
        if not len(usable):
            return
        of_visit = batch.about["visit"].to_numpy()[usable]
        visits, first = np.unique(of_visit, return_index=True)
        vectors = batch.vectors if len(usable) == len(batch.vectors) else batch.vectors[usable]
        means = self._laid_out(centroids(vectors, of_visit, np.float32)[1], batch.positions)
        uuids = batch.about["gpu_uuid"].take(usable[first]).tolist()
        rows = np.array([self.row_of.setdefault(uuid, len(self.row_of)) for uuid in uuids], np.int32)
        distinct, earliest = np.unique(rows, return_index=True)
        if len(new := earliest[distinct >= len(self.firsts)]):
            self.firsts = np.concatenate([self.firsts, means[new]])
        means -= self.firsts[rows]
        squares, shared = (
            np.einsum("ij,ij->i", means, means).astype(np.float64),
            np.full(len(means), means.shape[1]),
        )
        for row in np.flatnonzero(~np.isfinite(squares)):
            known = means[row][np.isfinite(means[row])].astype(np.float64)
            squares[row], shared[row] = known @ known, len(known)
        self.visits.append(visits.astype(np.int32))
        self.rows.append(rows)
        # A histogram's width is known only when all its bins have been seen.
        self.squares.append(squares if self.histogram else squares / shared)

    def _laid_out(self, means: np.ndarray, positions: np.ndarray) -> np.ndarray:
        union = np.union1d(self.positions, positions)
        self.firsts, self.positions = _widened(self.firsts, self.positions, union), union
        return _widened(means, positions, union)

    def result(self, key: Key, visits: pd.DataFrame, dies: np.ndarray) -> Drift | None:
        if not self.visits:
            return None
        numbers, rows, squares = map(np.concatenate, (self.visits, self.rows, self.squares))
        first = numbers[np.unique(rows, return_index=True)[1]][rows]
        again = (np.bincount(rows)[rows] > 1) & np.isfinite(squares)
        if not again.any():
            return None
        numbers, first = numbers[again], first[again]
        apart = np.sqrt(squares[again] / (len(self.positions) if self.histogram else 1))
        same_die = (
            (dies[numbers] == dies[first]) | (dies[numbers] == UNKNOWN_DIE) | (dies[first] == UNKNOWN_DIE)
        )
        later = apart[same_die & (numbers != first)]
        points = visits[["gpu_uuid", "run_id", "measured_at", "restart"]].take(numbers)
        return Drift(
            *key,
            chips=len(np.unique(rows[again])),
            later_visits=len(later),
            other_die_visits=int((~same_die).sum()),
            median_distance=float(np.median(later)) if len(later) else None,
            largest_distance=float(later.max()) if len(later) else None,
            neighbour_distance=self._neighbour_distance(),
            points=points.reset_index(drop=True).assign(distance=apart),
        )

    def _neighbour_distance(self) -> float | None:
        firsts = self.firsts[:, np.isfinite(self.firsts).all(axis=0)]
        if len(firsts) < 2 or not firsts.size:
            return None
        return float(np.median(gaps(firsts)[0]) / np.sqrt(firsts.shape[1]))


def _widened(vectors: np.ndarray, positions: np.ndarray, union: np.ndarray) -> np.ndarray:
    if len(positions) == len(union):
        return vectors
    wider = np.zeros((len(vectors), len(union)), np.float32)
    wider[:, np.searchsorted(union, positions)] = vectors
    return wider
