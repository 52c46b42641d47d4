"""Nearest-centroid matching and the statistics around it, after the published study.

Every function takes a matrix with one measurement in each row and the die (UUID) of each row.
Ask `why_not_matchable` first: the others expect data that passes it.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleet.analysis.distances import (
    PAIR_LIMIT,
    SEED,
    TIE,
    Targets,
    centroids,
    pair_distances,
    residuals,
    same_label,
    sample,
    sample_by_die,
)
from fleet.analysis.nearest import DISTANCES_AT_ONCE, first_of_the_least, nearest_of_the_others
from fleet.analysis.survey import Survey, survey
from fleet.analysis.vectors import Matrix, spans

SIGNIFICANT = 0.05
PERMUTATIONS = 2000
PERMUTATION_LIMIT = 400
_DENSE_UP_TO = 200


@dataclass(frozen=True)
class Confusion:
    gpu_uuid: str
    taken_for: str
    count: int


@dataclass(frozen=True)
class Guesses:
    """For each measurement: its die and the nearest die. One whose die has no centroid is not `scored`."""

    truth: np.ndarray
    nearest: np.ndarray
    scored: np.ndarray

    @property
    def total(self) -> int:
        return int(self.scored.sum())

    @property
    def right(self) -> np.ndarray:
        return self.truth == self.nearest

    @property
    def correct(self) -> int:
        return int(self.right.sum())

    def confusions(self, most: int | None = None) -> list[Confusion]:
        """The commonest first."""
        wrong = self.scored & ~self.right
        counts = Counter(zip(self.truth[wrong], self.nearest[wrong], strict=True))
        return [Confusion(truth, nearest, count) for (truth, nearest), count in counts.most_common(most)]


@dataclass(frozen=True)
class Matches(Guesses):
    """With the distances to the own centroid, infinite where there is none, and to the nearest other."""

    own: np.ndarray
    other: np.ndarray

    @property
    def margin(self) -> float | None:
        """Mean distance to the nearest wrong centroid over mean distance to the right one."""
        return ratio(self.other[self.scored].sum(), self.own[self.scored].sum())


@dataclass(frozen=True)
class Separation:
    """Between-die over within-die distance. None where the repeats of every die are identical."""

    centroid: float | None
    pairwise: float | None
    worst_case: float | None
    share_well_apart: float | None
    sampled: bool


@dataclass(frozen=True)
class PermutationTest:
    p_value: float
    measurements: int
    sampled: bool


def ratio(above: float, below: float) -> float | None:
    return float(above / below) if below > 0 and np.isfinite(above) else None


def is_constant(vectors: Matrix) -> bool:
    count, width = vectors.shape
    return all((vectors[span] == vectors[0]).all() for span in spans(count, width, 1 << 18))


def why_not_matchable(vectors: Matrix, labels: np.ndarray) -> str | None:
    """Why leave-one-out would mean nothing on this data, in plain words, or None."""
    counts = Counter(labels)
    if not counts:
        return "There is no usable measurement."
    if len(counts) == 1:
        return "Only one die was measured; telling dies apart takes at least two of one model."
    if max(counts.values()) == 1:
        return "Each die was measured only once; matching takes at least two replicates of a die."
    if not vectors.shape[1]:
        return "The measurements have no position in common at which all have a value."
    if is_constant(vectors):
        return "The channel is constant: every measurement of every die is the same."
    return None


def leave_one_out(vectors: Matrix, labels: np.ndarray, dies: Survey | None = None) -> Guesses:
    """Each measurement against the centroids of all the others. Exact at any size."""
    dies = dies or survey(vectors, labels)
    nearest = dies.names[nearest_of_the_others(vectors, dies)]
    return Guesses(np.asarray(labels, dtype=object), nearest, dies.counts[dies.codes] > 1)


def match(enrolled: Matrix, enrolled_labels: np.ndarray, vectors: Matrix, labels: np.ndarray) -> Matches:
    """Each of `vectors` against the centroids of the enrolled measurements (at least one)."""
    dies, means = centroids(enrolled, enrolled_labels)
    number = {die: index for index, die in enumerate(dies)}
    codes = np.array([number.get(label, -1) for label in labels], dtype=np.int64)
    nearest = np.zeros(len(codes), dtype=np.int64)
    own, other = np.full(len(codes), np.inf), np.full(len(codes), np.inf)
    targets = Targets(means)
    for block in spans(len(codes), max(means.shape), 4 * DISTANCES_AT_ONCE):
        apart = targets.distances_from(vectors[block])
        rows = np.flatnonzero(codes[block] >= 0)
        home = (rows, codes[block][rows])
        nearest[block], own[block][rows] = first_of_the_least(apart), apart[home]
        apart[home] = np.inf
        other[block] = apart.min(axis=1)
    return Matches(np.asarray(labels, dtype=object), dies[nearest], codes >= 0, own, other)


def separation(vectors: Matrix, labels: np.ndarray, dies: Survey | None = None) -> Separation:
    """Any set of more than PAIR_LIMIT vectors whose pairs are averaged is sampled down to that."""
    dies = dies or survey(vectors, labels)
    chosen = sample(len(labels), PAIR_LIMIT)
    between = pair_distances(vectors[chosen])[~same_label(labels[chosen])]
    return Separation(
        centroid=ratio(dies.between.mean(), dies.within),
        pairwise=ratio(between.mean(), dies.within) if len(between) else None,
        worst_case=ratio(dies.nearest_other.min(), dies.widest),
        share_well_apart=float((dies.between > 2 * dies.within).mean()),
        sampled=len(chosen) < len(labels),
    )


def permutation_test(vectors: Matrix, labels: np.ndarray) -> PermutationTest:
    """How often shuffled labels score as well in leave-one-out as the true ones."""
    chosen = sample_by_die(labels, PERMUTATION_LIMIT)
    codes = np.unique(labels[chosen], return_inverse=True)[1]
    centred = residuals(vectors[chosen])
    gram = -2 * (centred @ centred.T)
    random = np.random.default_rng(SEED)
    labellings = np.array([codes, *(random.permutation(codes) for _ in range(PERMUTATIONS))])
    # Batches of two megabytes stay in the processor's cache.
    batch = max(1, 2**18 // (len(codes) * (codes.max() + 1)))
    hits = np.concatenate(
        [_hits(gram, labellings[at : at + batch]) for at in range(0, len(labellings), batch)]
    )
    return PermutationTest(float((hits >= hits[0]).mean()), len(chosen), len(chosen) < len(labels))


def _hits(gram: np.ndarray, labellings: np.ndarray) -> np.ndarray:
    """Leave-one-out hits under each labelling, from inner products alone. `gram` has them times -2."""
    counts, lengths = np.bincount(labellings[0]), gram.diagonal() / -2
    size, each = counts[labellings], np.arange(len(labellings))[:, None]
    home = each, labellings, np.arange(len(gram))
    # A row for each labelling and die, which averages that die's measurements.
    rows, shape = each * len(counts) + labellings, (len(labellings) * len(counts), len(gram))
    weights = _matrix(shape, rows.ravel(), np.tile(home[2], len(labellings)), 1 / size.ravel())
    # By labelling, die and measurement: the squared distance to the centroid, less `lengths`.
    apart = (weights @ gram).reshape(len(labellings), len(counts), len(gram))
    apart -= np.bincount(rows.ravel(), (apart[home] / size).ravel()).reshape(len(labellings), -1, 1) / 2
    own = np.where(
        size > 1, (apart[home] + lengths) * (size / np.maximum(size - 1, 1)) ** 2 - lengths, np.inf
    )
    apart[home] = own
    reach = apart.min(axis=1) + TIE * lengths
    # Few measurements are nearest to their own die, so only those are searched for an earlier die that ties.
    labelling, row = np.nonzero(own <= reach)
    first = (apart[labelling, :, row] <= reach[labelling, row, None]).argmax(axis=1)
    return np.bincount(labelling[first == labellings[labelling, row]], minlength=len(labellings))


def _matrix(shape: tuple[int, int], rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Any:
    """Sparse where that saves more time than scipy takes to load."""
    if shape[1] > _DENSE_UP_TO:
        from scipy.sparse import csr_array

        return csr_array((values, (rows, columns)), shape)
    dense = np.zeros(shape)
    dense[rows, columns] = values
    return dense
