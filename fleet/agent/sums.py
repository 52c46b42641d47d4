"""P1: how often each bit pattern comes out of a racing float32 sum."""

from __future__ import annotations

import functools
import random
from array import array
from collections import Counter
from typing import NamedTuple

from . import cuda
from .readings import Reading


class Sums(NamedTuple):
    """`launches` sums of each seed's input. Batched, they are one CUDA graph; else a wait follows each."""

    launches: int
    batched: bool
    seeds: tuple[int, ...] = (1234, 99, 7, 2024)
    blocks: int = 256
    threads: int = 256

    def measure(self, sm_count: int) -> Reading:
        racing_sum, slots = cuda.Kernel("sum", "racing_sum"), len(self.seeds) * self.launches
        inputs = cuda.upload(terms(self.seeds, self.blocks * self.threads))
        # A zeroed slot for every launch: no sum starts from an earlier one.
        sums = cuda.zeros(slots)

        def launch_all() -> None:
            for slot in range(slots):
                racing_sum(self.blocks, self.threads, inputs, slot // self.launches, sums, slot)
                if not self.batched:
                    cuda.synchronise()

        seconds = cuda.timed(cuda.as_graph(launch_all) if self.batched else launch_all)
        counts = Counter(slot // self.launches << 32 | bits for slot, bits in enumerate(sums.read()))
        bins = sorted(counts)
        return Reading({"p1": [counts[key] for key in bins]}, seconds, bins=bins)


@functools.cache
def terms(seeds: tuple[int, ...], count: int) -> array:
    """Drawn on the CPU, so that every GPU sums the same numbers."""
    values = array("f")
    for seed in seeds:
        draw = _seeded_like_numpy(seed).random
        sizes, exponents, signs = ([draw() for _ in range(count)] for _ in range(3))
        values.extend(
            (size if sign > 0.5 else -size) * 2 ** (40 * exponent - 20)
            for size, exponent, sign in zip(sizes, exponents, signs)
        )
    return values


def _seeded_like_numpy(seed: int) -> random.Random:
    """Python and NumPy's RandomState share the Mersenne Twister, but fill its state differently."""
    state = [seed]
    for index in range(1, 624):
        state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + index) % (1 << 32))
    generator = random.Random()
    generator.setstate((3, (*state, len(state)), None))
    return generator
