"""One pass over all measurements, die by die: each die's centre, and how far its repeats lie apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fleet.analysis.distances import PAIR_LIMIT, ROUNDING, gaps, members_of, sample
from fleet.analysis.vectors import MOST_VALUES, Matrix

# Around a die's own centre, float32 products are right to six digits, in half the time.
_MANY_VALUES = 1 << 22
_ROUNDING_32 = 1e-6
_SAFE_32 = 1e36


@dataclass(frozen=True)
class Survey:
    """`names` are sorted, and `codes` gives each measurement's place among them.

    `reach` is, for each measurement, its distance to its die's mean, or a shade more.
    `within` is the mean distance between two measurements of one die, and `widest` the largest.
    `nearest_other` and `between` are the `gaps` among the means.
    """

    names: np.ndarray
    codes: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    reach: np.ndarray
    within: float
    widest: float
    nearest_other: np.ndarray
    between: np.ndarray


def survey(vectors: Matrix, labels: np.ndarray) -> Survey:
    members = members_of(labels)
    counts = np.array([len(rows) for rows in members.values()])
    codes, reach = np.empty(len(labels), np.int32), np.empty(len(labels))
    means = np.empty((len(members), vectors.shape[1]))
    total = widest = 0.0
    for die, (rows, own) in enumerate(_each_die(vectors, list(members.values()))):
        codes[rows], means[die] = die, own.mean(axis=0, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            for kind in (np.float32, np.float64) if vectors.size > _MANY_VALUES else (np.float64,):
                centre = means[die].astype(kind)
                residuals = own - centre
                lengths = np.einsum("ij,ij->i", residuals, residuals)
                if lengths.max() < _SAFE_32:
                    break
        reach[rows] = np.sqrt(lengths) + np.linalg.norm(centre - means[die])
        if len(rows) > 1:
            chosen = residuals if len(rows) <= PAIR_LIMIT else residuals[sample(len(rows), PAIR_LIMIT)]
            mean, largest = _mean_and_largest_distance(chosen)
            total, widest = total + mean * len(rows) * (len(rows) - 1), max(widest, largest)
    within = total / max((counts * (counts - 1)).sum(), 1)
    return Survey(
        np.array(list(members), dtype=object), codes, counts, means, reach, within, widest, *gaps(means)
    )


def _each_die(vectors: Matrix, members: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each die's row numbers and vectors. Many are fetched at once, since a fetch visits every run."""
    ends = np.cumsum([len(rows) for rows in members])
    fetch = ends * vectors.shape[1] // MOST_VALUES
    for dies in np.split(np.arange(len(members)), np.flatnonzero(np.diff(fetch)) + 1):
        fetched, start = vectors[np.concatenate([members[die] for die in dies])], 0
        for die in dies:
            yield members[die], fetched[start : start + len(members[die])]
            start += len(members[die])


def _mean_and_largest_distance(residuals: np.ndarray) -> tuple[float, float]:
    squared = residuals @ residuals.T
    lengths = squared.diagonal().copy()
    squared *= -2
    squared += lengths
    squared += lengths[:, None]
    rounding = _ROUNDING_32 if squared.dtype == np.float32 else ROUNDING
    squared[squared < rounding * lengths] = 0
    apart = np.sqrt(squared, out=squared)
    return float(apart.sum()) / (len(apart) * (len(apart) - 1)), float(apart.max())
