"""A matrix that is put together from pieces, which need not be in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

# As many values as may be held at once, for one matrix.
MOST_VALUES = 1 << 24


@dataclass(frozen=True)
class Piece:
    """`load` gives its rows. Their `columns` are the matrix's `places`; its other places are zero."""

    load: Callable[[], np.ndarray]
    columns: np.ndarray
    places: np.ndarray


@dataclass(frozen=True)
class PiecedMatrix:
    """Row i is row `row[i]` of piece `piece[i]`. Indexing by rows gives an array, as it does for an array."""

    pieces: Sequence[Piece]
    piece: np.ndarray
    row: np.ndarray
    width: int

    def __len__(self) -> int:
        return len(self.row)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def size(self) -> int:
        return len(self) * self.width

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, int | np.integer):
            return self[np.array([rows])][0]
        pieces, inner = self.piece[rows], self.row[rows]
        found = np.zeros((len(inner), self.width), np.float32)
        order = np.argsort(pieces, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1) if len(order) else ():
            piece = self.pieces[pieces[at[0]]]
            stored = piece.load()
            if len(piece.places) == stored.shape[1] == self.width:
                found[at] = stored[inner[at]]
            else:
                found[at[:, None], piece.places] = stored[inner[at]][:, piece.columns]
        return found

    def narrowed(self, rows: np.ndarray | slice) -> "Matrix":
        """Some of the rows: as an array if they are few, and otherwise still in pieces."""
        chosen = replace(self, piece=self.piece[rows], row=self.row[rows])
        return chosen[:] if chosen.size <= MOST_VALUES // 4 else chosen


Matrix = np.ndarray | PiecedMatrix


def spans(count: int, width: int, values: int = MOST_VALUES) -> Iterator[slice]:
    """Slices of rows that each hold about so many values."""
    step = max(1, values // max(width, 1))
    return (slice(start, start + step) for start in range(0, count, step))
