"""Keeps matrices for the length of a report: in memory while they are few, then in a temporary file."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from typing import IO

import numpy as np

from fleet.errors import StoreError

IN_MEMORY_BYTES = 256 << 20


class Scratch:
    def __init__(self) -> None:
        self._room = IN_MEMORY_BYTES
        self._file: IO[bytes] | None = None
        # /tmp is often memory itself.
        self._folder = os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp")

    def keep(self, matrix: np.ndarray) -> Callable[[], np.ndarray]:
        if matrix.nbytes <= self._room:
            self._room -= matrix.nbytes
            return lambda: matrix
        try:
            if self._file is None:
                # It has no name, so nothing is left behind however the process ends.
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, self._file.raw.close)
            offset = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, os.SEEK_CUR)
            self._file.write(np.ascontiguousarray(matrix).data)
            self._file.flush()
        except OSError as error:
            raise StoreError(
                "no-scratch-space",
                f"This report needs temporary space in {self._folder}: {error.strerror}.",
                "Set TMPDIR to a folder with half as much room again as the dataset takes, or add --since.",
            ) from None
        return partial(self._mapped, offset, matrix.shape, matrix.dtype)

    def _mapped(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Mapped anew each time: pages that were read count as the process's memory until the map goes."""
        assert self._file
        size = int(np.prod(shape)) * dtype.itemsize
        pages = mmap.mmap(self._file.fileno(), size, offset=offset, access=mmap.ACCESS_READ)
        return np.frombuffer(pages, dtype).reshape(shape)
