"""The ticket race, which gives each SM's mean rank (P2) and each block's (P3)."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from .failure import Failure
from .launching import as_graph, kernel, synchronise, timed

_TALLY_THREADS = 256


class Race(NamedTuple):
    """Every launch setting. The defaults are the published ones."""

    blocks: int = 4096
    threads: int = 128
    burn: int = 15000
    delay: int = 0
    launches: int = 3000
    shared_bytes: int = 0
    # Batched: one CUDA graph, each launch with its own counter, `counter_stride` bytes after the last.
    # Otherwise as published: one counter, zeroed before each launch, and a wait after it.
    batched: bool = False
    counter_stride: int = 4096
    counter_offset: int = 0


class Ranks(NamedTuple):
    """Mean arrival ranks from 0 to 1. An SM that ran no block has NaN."""

    by_sm: np.ndarray
    by_block: np.ndarray
    gpu_seconds: float


def run(race: Race, sm_count: int) -> Ranks:
    runner, tally = kernel("race.cu", "race"), kernel("race.cu", "tally")
    first = race.counter_offset // 4
    stride = max(race.counter_stride // 4, 1) if race.batched else 0
    counters = cupy.zeros(first + stride * race.launches + 1, "int32")
    tickets, sms, seen = (cupy.zeros(race.launches * race.blocks, "int32") for _ in range(3))
    results = cupy.zeros(race.blocks, "float32")
    totals = cupy.zeros(1 + race.blocks + 2 * sm_count, "uint64")

    def launch_all() -> None:
        for launch in range(race.launches):
            if not race.batched:
                counters.data.memset_async(0, counters.nbytes)
            settings = map(np.int32, (first + stride * launch, launch, race.burn, race.delay))
            arguments = (counters, *settings, tickets, sms, results)
            runner((race.blocks,), (race.threads,), arguments, shared_mem=race.shared_bytes)
            if not race.batched:
                synchronise()
        sizes = map(np.int32, (race.blocks, race.launches, sm_count))
        tally((-(-tickets.size // _TALLY_THREADS),), (_TALLY_THREADS,), (tickets, sms, seen, *sizes, totals))

    seconds = timed(as_graph(launch_all) if race.batched else launch_all)
    faults, block_sums, sm_sums, sm_blocks = np.split(totals.get(), np.cumsum([1, race.blocks, sm_count]))
    if faults[0]:
        raise not_a_permutation()
    last = race.blocks - 1
    with np.errstate(invalid="ignore"):
        return Ranks(sm_sums / sm_blocks / last, block_sums / race.launches / last, seconds)


def not_a_permutation() -> Failure:
    return Failure(
        "block-id-integrity",
        "A launch's block IDs and tickets were not a permutation.",
        "The kernel did not run as written. Do not trust this host, and run the `block-id` job there.",
    )
