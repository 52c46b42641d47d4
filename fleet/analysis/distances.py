"""Euclidean distances by matrix products, and the seeded samples that bound their cost."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fleet.analysis.vectors import Matrix, PiecedMatrix, spans

# Squared distances this small, relative to the squared lengths they came from, are rounding.
ROUNDING = 1e-12
SEED = 0
# Distances that agree this closely are a tie, which goes to the first die in sorted order.
TIE = 1e-9
# All pairs are taken among at most this many vectors.
PAIR_LIMIT = 2000
_STRIP = 192


def members_of(labels: np.ndarray) -> dict[Any, np.ndarray]:
    """The row numbers of each label, in sorted order of the labels."""
    codes, names = pd.factorize(np.asarray(labels), sort=True)
    order, ends = np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)).tolist()
    return {name: order[start:end] for name, (start, end) in zip(names, pairwise([0, *ends]), strict=True)}


def centroids(vectors: Matrix, labels: np.ndarray, kind: type = np.float64) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels and the mean vector of each."""
    codes, names = pd.factorize(np.asarray(labels), sort=True)
    order, counts, width = np.argsort(codes, kind="stable"), np.bincount(codes), vectors.shape[1]
    starts = np.cumsum(counts) - counts
    means: np.ndarray = np.empty((len(names), width), kind)
    # An array's rows are taken in amounts that stay in the processor's cache.
    at_once = 1 << (24 if isinstance(vectors, PiecedMatrix) else 17)
    for count, alike in members_of(counts).items():
        for span in spans(len(alike), count * width, at_once):
            rows = order[starts[alike[span], None] + np.arange(count)]
            means[alike[span]] = vectors[rows.ravel()].reshape(*rows.shape, width).mean(1, dtype=kind)
    return np.array(names, dtype=object), means


def residuals(vectors: np.ndarray) -> np.ndarray:
    """What is left when the part that all measurements share is taken away."""
    return vectors - vectors.mean(axis=0, dtype=np.float64)


class Targets:
    """Vectors to measure distances to, many times over.

    Dies differ by a thousandth of their values, so the products are taken in float64, around the mean.
    """

    def __init__(self, vectors: np.ndarray) -> None:
        self._origin = vectors.mean(axis=0, dtype=np.float64)
        self._centred = vectors - self._origin
        self._lengths = np.einsum("ij,ij->i", self._centred, self._centred)

    def distances_from(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors - self._origin
        return self._distances(centred, np.einsum("ij,ij->i", centred, centred), slice(None))

    def among_themselves(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each pair once, in strips: from some rows to all from the first of those on, and that one's number.

        What lies on or below a strip's diagonal is infinite.
        """
        for start in range(0, len(self._lengths), _STRIP):
            rows = slice(start, start + _STRIP)
            strip = self._distances(self._centred[rows], self._lengths[rows], slice(start, None))
            strip[:, : len(strip)][np.tri(len(strip), dtype=bool)] = np.inf
            yield start, strip

    def _distances(self, centred: np.ndarray, lengths: np.ndarray, to: slice) -> np.ndarray:
        both = lengths[:, None] + self._lengths[to]
        squared = centred @ self._centred[to].T
        squared *= -2
        squared += both
        both *= ROUNDING
        squared[squared < both] = 0
        return np.sqrt(squared, out=squared)


def pair_distances(vectors: np.ndarray) -> np.ndarray:
    """One for each unordered pair, in the order of `pairs`."""
    return np.concatenate([strip[strip < np.inf] for _, strip in Targets(vectors).among_themselves()])


def gaps(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each vector to the nearest other; and all `pair_distances`, above PAIR_LIMIT those of a sample."""
    nearest, found = np.full(len(vectors), np.inf), []
    for start, strip in Targets(vectors).among_themselves():
        rows = slice(start, start + len(strip))
        nearest[rows] = np.minimum(nearest[rows], strip.min(axis=1))
        nearest[start:] = np.minimum(nearest[start:], strip.min(axis=0))
        if len(vectors) <= PAIR_LIMIT:
            found.append(strip[strip < np.inf])
    return nearest, np.concatenate(found) if found else pair_distances(
        vectors[sample(len(vectors), PAIR_LIMIT)]
    )


def distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """From each row of `left` to each of `right`."""
    return Targets(right).distances_from(left)


def pairs(square: np.ndarray) -> np.ndarray:
    """One entry for each unordered pair."""
    return square[~np.tri(len(square), dtype=bool)]


def same_label(labels: np.ndarray) -> np.ndarray:
    """For each unordered pair, whether both are of one die."""
    codes = pd.factorize(np.asarray(labels))[0]
    return pairs(codes[:, None] == codes)


def sample(count: int, limit: int) -> np.ndarray:
    """All of `count` row numbers, or a seeded choice of `limit`."""
    if count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(SEED).choice(count, limit, replace=False))


def sample_by_die(labels: np.ndarray, limit: int, each: int = 8) -> np.ndarray:
    """As `sample`, but in whole dies of about `each` measurements, so that same-die pairs survive."""
    if len(labels) <= limit:
        return np.arange(len(labels))
    random = np.random.default_rng(SEED)
    dies = list(members_of(labels).values())
    shuffled = sorted(
        (dies[index] for index in random.permutation(len(dies))), key=lambda rows: len(rows) < 2
    )
    share = max(each, limit // len(dies))
    return np.sort(np.concatenate([random.permutation(rows)[:share] for rows in shuffled])[:limit])
