"""Euclidean distances by matrix products, and the seeded samples that bound their cost."""

import numpy as np
import pandas as pd

# Squared distances this small, relative to the squared lengths they came from, are rounding.
ROUNDING = 1e-12
SEED = 0


def members_of(labels: np.ndarray) -> dict[str, np.ndarray]:
    """The row numbers of each label, in sorted order of the labels."""
    return dict(sorted(pd.Series(labels).groupby(np.asarray(labels)).indices.items()))


def centroids(vectors: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels and the mean vector of each."""
    members = members_of(labels)
    means = [vectors[rows].mean(axis=0, dtype=np.float64) for rows in members.values()]
    return np.array(list(members), dtype=object), np.array(means).reshape(len(members), vectors.shape[1])


def residuals(vectors: np.ndarray) -> np.ndarray:
    """What is left when the part that all measurements share is taken away."""
    return vectors - vectors.mean(axis=0, dtype=np.float64)


def distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """From each row of `left` to each of `right`.

    Dies differ by a thousandth of their values, so the products are taken in float64, around the mean.
    """
    origin = right.mean(axis=0, dtype=np.float64)
    left, right = left - origin, right - origin
    lengths = np.einsum("ij,ij->i", left, left)[:, None] + np.einsum("ij,ij->i", right, right)
    squared = lengths - 2 * (left @ right.T)
    squared[squared < ROUNDING * lengths] = 0
    return np.sqrt(squared, out=squared)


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
