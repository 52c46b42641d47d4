"""Lap races, one block on each SM: how fast each SM runs, and how far it is from the L2 cache."""

from __future__ import annotations

import time
from typing import NamedTuple

import cupy
import numpy as np

from .launching import kernel, timed
from .race import not_a_permutation

ATOMICS_PER_LAP = 64
_WORDS_PER_LINE = 32
_WORDS_PER_COUNTER = 1024
_STATIC_SHARED_ALLOWANCE = 1024


class Laps(NamedTuple):
    kernel: str
    threads: int
    launches: int
    before: int
    counted: int
    after: int
    # Idle seconds between launches, which spread the samples over time.
    pause: float = 0.0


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
    scratch = cupy.zeros(
        laps.counted * ATOMICS_PER_LAP * _WORDS_PER_LINE if laps.kernel == "reach" else 1, "uint32"
    )

    seconds = 0.0
    for launch in range(laps.launches):
        arguments = (counters, *map(np.int32, (launch, laps.before, laps.counted, laps.after)), out, scratch)
        seconds += timed(
            lambda given=arguments: runner((sm_count,), (laps.threads,), given, shared_mem=shared)
        )
        time.sleep(laps.pause)
    tickets, sm, cycles, nanoseconds = (
        out.get().reshape(laps.launches, sm_count, 4).T.swapaxes(1, 2).astype(float)
    )
    if not tickets.all():
        raise not_a_permutation()
    return Counts(tickets, sm, cycles, nanoseconds, seconds)
