"""P1: how often each bit pattern comes out of a racing float32 sum."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from .launching import as_graph, kernel, synchronise, timed

SEEDS = (1234, 99, 7, 2024)
BLOCKS = THREADS = 256


class Histogram(NamedTuple):
    bins: np.ndarray
    counts: np.ndarray
    gpu_seconds: float


def _input(seed: int) -> np.ndarray:
    # Drawn on the CPU, so that every GPU and CuPy version sums the same numbers.
    size, exponent, sign = np.random.RandomState(seed).random_sample((3, BLOCKS * THREADS))
    return (np.where(sign > 0.5, 1, -1) * size * 2 ** (40 * exponent - 20)).astype("float32")


def run(launches: int, batched: bool) -> Histogram:
    racing_sum = kernel("sum.cu", "racing_sum")
    inputs = cupy.asarray(np.concatenate([_input(seed) for seed in SEEDS]))
    # A zeroed slot for every launch: no sum starts from an earlier one.
    sums = cupy.zeros(len(SEEDS) * launches, "float32")

    def launch_all() -> None:
        for slot in range(sums.size):
            racing_sum((BLOCKS,), (THREADS,), (inputs, np.int32(slot // launches), sums, np.int32(slot)))
            if not batched:
                synchronise()

    seconds = timed(as_graph(launch_all) if batched else launch_all)
    keys = np.arange(sums.size, dtype="int64") // launches << 32 | sums.get().view("uint32")
    bins, counts = np.unique(keys, return_counts=True)
    return Histogram(bins, counts, seconds)
