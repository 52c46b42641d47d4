"""The close pairs among very many templates, in bounded memory."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from fleet.analysis.verdicts.calibration import Thresholds
from fleet.analysis.verdicts.matchers import score
from fleet.analysis.verdicts.templates import Template

ROWS_AT_ONCE = 256
PAIRS_AT_ONCE = 1 << 14


def close_pairs(
    left: Sequence[Template], right: Sequence[Template] | None, thresholds: Thresholds
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of (index in left, index in right, score), with every pair that is not plainly different.

    With no `right`, the pairs are those within `left`. Otherwise each of `left` also has its nearest.
    """
    matcher = left[0].matcher
    assert matcher
    ours = matcher.centres([each.channels for each in left])
    theirs = ours if right is None else matcher.centres([each.channels for each in right])

    def exact(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        batches = [slice(start, start + PAIRS_AT_ONCE) for start in range(0, len(rows) + 1, PAIRS_AT_ONCE)]
        apart = [
            matcher.apart([part[rows[batch]] for part in ours], [part[columns[batch]] for part in theirs])
            for batch in batches
        ]
        return score(np.concatenate(apart), thresholds.scales)

    # No peak is below the root mean square, so the largest of these products bounds the squared score.
    factors = list(map(_factors, ours, theirs, thresholds.scales))
    for start in range(0, len(left), ROWS_AT_ONCE):
        block = np.arange(start, min(start + ROWS_AT_ONCE, len(left)))
        first = start if right is None else 0
        bound = reduce(np.maximum, (a[block] @ b[first:].T for a, b in factors))
        if right is None:
            limit = np.full(len(block), thresholds.different)
            bound[np.tril_indices(len(block))] = np.inf
        else:
            limit = np.maximum(exact(block, bound.argmin(axis=1)), thresholds.different)
        # A little slack, since the bound comes from other arithmetic than the score.
        rows, columns = np.nonzero(bound <= 1.001 * np.square(limit)[:, None])
        scores = exact(rows + start, columns + first)
        close = scores <= limit[rows]
        yield rows[close] + start, columns[close] + first, scores[close]


def _factors(left: np.ndarray, right: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices whose product is every pair's mean squared difference, in units of the scale."""
    origin, unit = np.median(right, axis=0), scale * np.sqrt(right.shape[1])
    a, b = (left - origin) / unit, (right - origin) / unit
    return (
        np.column_stack([a, np.square(a).sum(axis=1), np.ones(len(a))]),
        np.column_stack([-2 * b, np.ones(len(b)), np.square(b).sum(axis=1)]),
    )
