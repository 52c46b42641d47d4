"""Euclidean distances by matrix products, and the seeded samples that bound their cost."""

from typing import Any

import numpy as np
import pandas as pd

# Squared distances this small, relative to the squared lengths they came from, are rounding.
ROUNDING = 1e-12
SEED = 0


def members_of(labels: np.ndarray) -> dict[Any, np.ndarray]:
    """The row numbers of each label, in sorted order of the labels."""
    codes, names = pd.factorize(np.asarray(labels), sort=True)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    return dict(zip(names, rows, strict=False))


def centroids(vectors: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels and the mean vector of each."""
    members = members_of(labels)
    means = [vectors[rows].mean(axis=0, dtype=np.float64) for rows in members.values()]
    return np.array(list(members), dtype=object), np.array(means).reshape(len(members), vectors.shape[1])


def residuals(vectors: np.ndarray) -> np.ndarray:
    """What is left when the part that all measurements share is taken away."""
    return vectors - vectors.mean(axis=0, dtype=np.float64)


class Targets:
    """Vectors to measure distances to, many times over.

    Dies differ by a thousandth of their values, so the products are taken in float64, around the mean.
    """

    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors
        self._origin = vectors.mean(axis=0, dtype=np.float64)
        self._centred = vectors - self._origin
        self._lengths = np.einsum("ij,ij->i", self._centred, self._centred)

    def distances_from(self, vectors: np.ndarray) -> np.ndarray:
        # NumPy halves the work when both sides of the product are one array.
        centred = self._centred if vectors is self._vectors else vectors - self._origin
        lengths = np.einsum("ij,ij->i", centred, centred)[:, None] + self._lengths
        squared = centred @ self._centred.T
        squared *= -2
        squared += lengths
        squared[squared < ROUNDING * lengths] = 0
        return np.sqrt(squared, out=squared)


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
