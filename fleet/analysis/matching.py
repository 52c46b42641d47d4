"""Nearest-centroid matching and the statistics around it, after the published study.

Every function takes a matrix with one measurement in each row and the die (UUID) of each row.
Ask `why_not_matchable` first: the others expect data that passes it.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fleet.analysis.distances import (
    SEED,
    Targets,
    centroids,
    distances,
    members_of,
    pairs,
    residuals,
    same_label,
    sample,
    sample_by_die,
)
from fleet.analysis.measurements import blocks

SIGNIFICANT = 0.05
PERMUTATIONS = 2000
PERMUTATION_LIMIT = 400
PAIR_LIMIT = 2000
# Distances that agree this closely are a tie, which goes to the first die in sorted order.
TIE = 1e-9


@dataclass(frozen=True)
class Confusion:
    gpu_uuid: str
    taken_for: str
    count: int


@dataclass(frozen=True)
class Matches:
    """For each measurement: its die, the nearest die, and the distances to its own and the nearest other.

    `own` is infinite where the die has no centroid to be matched to. Such a measurement is not scored.
    """

    truth: np.ndarray
    nearest: np.ndarray
    own: np.ndarray
    other: np.ndarray

    @property
    def scored(self) -> np.ndarray:
        return np.isfinite(self.own)

    @property
    def total(self) -> int:
        return int(self.scored.sum())

    @property
    def right(self) -> np.ndarray:
        return self.truth == self.nearest

    @property
    def correct(self) -> int:
        return int(self.right.sum())

    @property
    def margin(self) -> float | None:
        """Mean distance to the nearest wrong centroid over mean distance to the right one."""
        return ratio(self.other[self.scored].sum(), self.own[self.scored].sum())

    @property
    def confusions(self) -> list[Confusion]:
        wrong = self.scored & ~self.right
        counts = Counter(zip(self.truth[wrong], self.nearest[wrong], strict=True))
        return [Confusion(truth, nearest, count) for (truth, nearest), count in counts.most_common()]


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


def is_constant(vectors: np.ndarray) -> bool:
    return all((vectors[block] == vectors[0]).all() for block in blocks(len(vectors)))


def why_not_matchable(vectors: np.ndarray, labels: np.ndarray) -> str | None:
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


def leave_one_out(vectors: np.ndarray, labels: np.ndarray, only: np.ndarray | slice = slice(None)) -> Matches:
    """Each measurement, or `only` some, against the centroids of all the others. Exact at any size."""
    counts = np.array([len(rows) for rows in members_of(labels).values()])
    # Taking one of n measurements out of their mean moves the mean away from it by n / (n - 1).
    stretch = np.where(counts > 1, counts / np.maximum(counts - 1, 1), np.nan)
    return _nearest(*centroids(vectors, labels), stretch, vectors[only], labels[only])


def match(
    enrolled: np.ndarray, enrolled_labels: np.ndarray, vectors: np.ndarray, labels: np.ndarray
) -> Matches:
    """Each of `vectors` against the centroids of the enrolled measurements (at least one)."""
    dies, means = centroids(enrolled, enrolled_labels)
    return _nearest(dies, means, np.ones(len(dies)), vectors, labels)


def _nearest(
    dies: np.ndarray, means: np.ndarray, stretch: np.ndarray, vectors: np.ndarray, labels: np.ndarray
) -> Matches:
    number = {die: index for index, die in enumerate(dies)}
    codes = np.array([number.get(label, -1) for label in labels], dtype=np.int64)
    nearest = np.zeros(len(codes), dtype=np.int64)
    own, other = np.full(len(codes), np.inf), np.full(len(codes), np.inf)
    targets = Targets(means)
    for block in blocks(len(codes)):
        apart = targets.distances_from(vectors[block])
        rows = np.flatnonzero(codes[block] >= 0)
        home = (rows, codes[block][rows])
        apart[home] = np.nan_to_num(apart[home] * stretch[home[1]], nan=np.inf)
        nearest[block] = (apart <= apart.min(axis=1, keepdims=True) * (1 + TIE)).argmax(axis=1)
        own[block][rows] = apart[home]
        apart[home] = np.inf
        other[block] = apart.min(axis=1)
    return Matches(np.asarray(labels, dtype=object), dies[nearest], own, other)


def separation(vectors: np.ndarray, labels: np.ndarray) -> Separation:
    """Any set of more than PAIR_LIMIT vectors whose pairs are averaged is sampled down to that."""
    within_sum = within_pairs = within_largest = 0.0
    for rows in members_of(labels).values():
        if len(rows) > 1:
            apart = _pair_distances(vectors, rows[sample(len(rows), PAIR_LIMIT)])
            count = len(rows) * (len(rows) - 1) / 2
            within_sum, within_pairs = within_sum + apart.mean() * count, within_pairs + count
            within_largest = max(within_largest, apart.max())
    within = within_sum / within_pairs
    dies, means = centroids(vectors, labels)
    gaps = _pair_distances(means, sample(len(dies), PAIR_LIMIT))
    chosen = sample(len(labels), PAIR_LIMIT)
    between = _pair_distances(vectors, chosen)[~same_label(labels[chosen])]
    return Separation(
        centroid=ratio(gaps.mean(), within),
        pairwise=ratio(between.mean(), within) if len(between) else None,
        worst_case=ratio(gaps.min(), within_largest),
        share_well_apart=float((gaps > 2 * within).mean()),
        sampled=len(chosen) < len(labels),
    )


def _pair_distances(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    chosen = vectors[rows]
    return pairs(distances(chosen, chosen))


def permutation_test(vectors: np.ndarray, labels: np.ndarray) -> PermutationTest:
    """How often shuffled labels score as well in leave-one-out as the true ones."""
    chosen = sample_by_die(labels, PERMUTATION_LIMIT)
    codes = np.unique(labels[chosen], return_inverse=True)[1]
    centred = residuals(vectors[chosen])
    gram = centred @ centred.T
    random = np.random.default_rng(SEED)
    labellings = np.array([codes, *(random.permutation(codes) for _ in range(PERMUTATIONS))])
    # Batches of a megabyte stay in the processor's cache.
    batch = max(1, 2**17 // (len(codes) * (codes.max() + 1)))
    hits = np.concatenate(
        [_hits(gram, labellings[at : at + batch]) for at in range(0, len(labellings), batch)]
    )
    return PermutationTest(float((hits >= hits[0]).mean()), len(chosen), len(chosen) < len(labels))


def _hits(gram: np.ndarray, labellings: np.ndarray) -> np.ndarray:
    """Leave-one-out hits under each labelling, from inner products alone."""
    counts, lengths = np.bincount(labellings[0]), gram.diagonal()
    size = counts[labellings]
    home = np.arange(len(labellings))[:, None], labellings, np.arange(len(gram))
    weights = np.zeros((len(labellings), len(counts), len(gram)))
    weights[home] = 1 / size
    # By labelling, die and measurement: the squared distance to the centroid, less `lengths`.
    apart = (weights.reshape(-1, len(gram)) @ (-2 * gram)).reshape(weights.shape)
    apart -= np.einsum("lkn,lkn->lk", weights, apart)[:, :, None] / 2
    own = np.where(
        size > 1, (apart[home] + lengths) * (size / np.maximum(size - 1, 1)) ** 2 - lengths, np.inf
    )
    apart[home] = own
    reach = apart.min(axis=1) + TIE * lengths
    # Few measurements are nearest to their own die, so only those are searched for an earlier die that ties.
    labelling, row = np.nonzero(own <= reach)
    first = (apart[labelling, :, row] <= reach[labelling, row, None]).argmax(axis=1)
    return np.bincount(labelling[first == labellings[labelling, row]], minlength=len(labellings))
