"""Lap races, one block on each SM: each SM's distance from the L2 cache, and its clock under a burst."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from .launching import as_graph, kernel, timed
from .race import not_a_permutation

_WORDS_PER_COUNTER = 1024
_STATIC_SHARED_ALLOWANCE = 1024


class Laps(NamedTuple):
    kernel: str
    threads: int
    launches: int
    before: int
    counted: int
    after: int
    scratch_words: int = 1


class Counts(NamedTuple):
    """What each block saw during its counted laps, as arrays of launches by blocks."""

    tickets: np.ndarray
    sm: np.ndarray
    cycles: np.ndarray
    nanoseconds: np.ndarray
    gpu_seconds: float

    def by_sm(self, values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, self.sm.argsort(axis=1), axis=1)


def run(laps: Laps, sm_count: int) -> Counts:
    runner = kernel("laps.cu", laps.kernel)
    # With nearly all of an SM's shared memory each, no two blocks fit on one SM.
    shared = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"] - _STATIC_SHARED_ALLOWANCE
    runner.max_dynamic_shared_size_bytes = shared
    counters = cupy.zeros(laps.launches * _WORDS_PER_COUNTER, "uint32")
    out = cupy.zeros(laps.launches * sm_count * 4, "uint32")
    scratch = cupy.zeros(laps.scratch_words, "uint32")

    def launch_all() -> None:
        for launch in range(laps.launches):
            settings = map(np.int32, (launch, laps.before, laps.counted, laps.after))
            runner((sm_count,), (laps.threads,), (counters, *settings, out, scratch), shared_mem=shared)

    seconds = timed(as_graph(launch_all))
    tickets, sm, cycles, nanoseconds = (
        out.get().reshape(laps.launches, sm_count, 4).T.swapaxes(1, 2).astype(float)
    )
    if not tickets.all():
        raise not_a_permutation()
    return Counts(tickets, sm, cycles, nanoseconds, seconds)
