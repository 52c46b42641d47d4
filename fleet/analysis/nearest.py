"""The nearest centroid of every measurement, exactly, without computing most distances exactly."""

import numpy as np

from fleet.analysis.distances import TIE, Targets
from fleet.analysis.survey import Survey
from fleet.analysis.vectors import Matrix, spans

# Distances are taken so many at a time, which keeps them in the processor's cache.
DISTANCES_AT_ONCE = 1 << 20
# Far above the error of a float32 product, as a share of the squared lengths that went into it.
_DOUBT = 5e-5


def nearest_of_the_others(vectors: Matrix, dies: Survey) -> np.ndarray:
    """The die whose centroid is nearest, once the measurement itself is taken out of its own die's."""
    # Taking one of n measurements out of their mean moves the mean away from it by n / (n - 1).
    stretch = np.where(dies.counts > 1, dies.counts / np.maximum(dies.counts - 1, 1), np.nan)
    # By the triangle inequality, a measurement well inside the gap around its die is nearest to that.
    at_home = dies.reach * (1 + stretch[dies.codes]) * 1.001 < dies.nearest_other[dies.codes]
    nearest, open_rows = dies.codes.copy(), np.flatnonzero(~at_home)
    if not len(open_rows):
        return nearest
    screen, targets = _Screen(dies.means, stretch), Targets(dies.means)
    for fetch in spans(len(open_rows), vectors.shape[1]):
        rows = open_rows[fetch]
        fetched, codes = vectors[rows], dies.codes[rows]
        for block in spans(len(rows), len(dies.means), DISTANCES_AT_ONCE):
            best, sure = screen.nearest(fetched[block], codes[block])
            if not sure.all():
                apart = targets.distances_from(fetched[block][~sure])
                home = np.arange(len(apart)), codes[block][~sure]
                apart[home] = np.nan_to_num(apart[home] * stretch[home[1]], nan=np.inf)
                best[~sure] = first_of_the_least(apart)
            nearest[rows[block]] = best
    return nearest


def first_of_the_least(apart: np.ndarray) -> np.ndarray:
    return (apart <= apart.min(axis=1, keepdims=True) * (1 + TIE)).argmax(axis=1)


class _Screen:
    """Nearest centroids in float32, each with whether it leads by more than rounding could explain."""

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, means: np.ndarray, stretch: np.ndarray) -> None:
        self._origin = means.mean(axis=0).astype(np.float32)
        centred = means - self._origin
        lengths = np.einsum("ij,ij->i", centred, centred)
        # The last column meets a 1 in each measurement, so that one product gives the whole score.
        self._weights = np.column_stack([-2 * centred, lengths]).astype(np.float32)
        self._longest, self._stretch = lengths.max(), stretch

    @np.errstate(over="ignore", invalid="ignore")
    def nearest(self, vectors: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        extended = np.ones((len(vectors), vectors.shape[1] + 1), np.float32)
        centred = np.subtract(vectors, self._origin, out=extended[:, :-1])
        lengths, rows = np.einsum("ij,ij->i", centred, centred), np.arange(len(vectors))
        # Squared distances, less `lengths`.
        scores = extended @ self._weights.T
        stretched = (scores[rows, codes] + lengths) * self._stretch[codes] ** 2 - lengths
        scores[rows, codes] = np.where(np.isnan(self._stretch[codes]), np.inf, stretched)
        best = scores.argmin(axis=1)
        least = scores[rows, best]
        scores[rows, best] = np.inf
        lead = scores.min(axis=1) - least
        return best, np.isfinite(least) & (lead > _DOUBT * (lengths + self._longest) + 1e-30)
