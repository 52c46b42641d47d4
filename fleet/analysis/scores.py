"""Scores for pairs of measurements, and how well one threshold parts genuine pairs from impostors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fleet.analysis.distances import PAIR_LIMIT, distances, pairs, residuals, same_label, sample_by_die


@dataclass(frozen=True)
class Scores:
    """A higher score means more alike: negate a distance. A figure that lacks either kind of pair is None."""

    genuine: np.ndarray
    impostor: np.ndarray
    sampled: bool = False

    @property
    def has_both(self) -> bool:
        return bool(len(self.genuine) and len(self.impostor))

    def error_rates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each distinct score, ascending, with its false match and false non-match rates as a threshold."""
        thresholds = np.unique(np.concatenate([self.genuine, self.impostor]))
        accepted = len(self.impostor) - np.searchsorted(np.sort(self.impostor), thresholds)
        rejected = np.searchsorted(np.sort(self.genuine), thresholds)
        return thresholds, accepted / len(self.impostor), rejected / len(self.genuine)

    @property
    def eer(self) -> float | None:
        """The larger of the two error rates at the first threshold where they are closest."""
        if not self.has_both:
            return None
        _, false_match, false_non_match = self.error_rates()
        closest = np.abs(false_match - false_non_match).argmin()
        return float(max(false_match[closest], false_non_match[closest]))

    @property
    def auc(self) -> float | None:
        """The chance that a genuine score beats an impostor's, ties counting half."""
        if not self.has_both:
            return None
        ordered = np.sort(self.impostor)
        beaten = np.searchsorted(ordered, self.genuine, "left") + np.searchsorted(
            ordered, self.genuine, "right"
        )
        return float(beaten.mean() / 2 / len(ordered))

    def det_points(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the DET curve: false match rates, falling, and false non-match rates."""
        _, false_match, false_non_match = self.error_rates()
        false_match, false_non_match = np.append(false_match, 0), np.append(false_non_match, 1)
        steps = np.diff(false_non_match) > 0
        corner = np.append(True, steps) | np.append(steps, True)
        return false_match[corner], false_non_match[corner]


def correlation(vectors: np.ndarray) -> np.ndarray:
    """Pearson correlation of every row with every other. A flat row correlates with nothing."""
    centred = vectors - vectors.mean(axis=1, keepdims=True, dtype=np.float64)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    unit = centred / np.where(lengths > 0, lengths, 1)
    return unit @ unit.T


def negated_hamming(vectors: np.ndarray) -> np.ndarray:
    """Minus the share of positions at which the signs (-1, 0 or 1) differ."""
    signs = np.sign(vectors)
    marks = ((signs == sign).astype(np.float32) for sign in (-1, 0, 1))
    agreeing = np.sum([mark @ mark.T for mark in marks], axis=0, dtype=np.float64)
    return agreeing / vectors.shape[1] - 1


def negated_distance(vectors: np.ndarray) -> np.ndarray:
    """Minus the root-mean-square difference."""
    return -distances(vectors, vectors) / np.sqrt(vectors.shape[1])


def pair_scores(
    vectors: np.ndarray,
    labels: np.ndarray,
    score: Callable[[np.ndarray], np.ndarray] = correlation,
    *,
    centred: bool = True,
) -> Scores:
    """Every unordered pair, scored on residuals unless not `centred`. Above PAIR_LIMIT, a sample of dies."""
    chosen = sample_by_die(labels, PAIR_LIMIT)
    scores = pairs(score(residuals(vectors[chosen]) if centred else vectors[chosen]))
    genuine = same_label(labels[chosen])
    return Scores(scores[genuine], scores[~genuine], len(chosen) < len(labels))
