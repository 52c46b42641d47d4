"""The ticket race, which gives each SM's mean rank (P2) and each block's (P3)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from . import cuda
from .readings import Reading, not_a_permutation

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

    def measure(self, sm_count: int) -> Reading:
        """Mean arrival ranks from 0 to 1. An SM that ran no block has NaN."""
        sm_ids = _sm_id_bound()
        totals, seconds = self._run(sm_ids)
        if totals[0]:
            raise not_a_permutation()
        last, first_sm = self.blocks - 1, 1 + self.blocks
        sums, blocks = totals[first_sm:-sm_ids], totals[-sm_ids:]
        # The ids that no SM has are left out, as in the channels that have one block on each SM.
        sms = sorted(sorted(range(sm_ids), key=lambda sm: not blocks[sm])[:sm_count])
        by_sm = [sums[sm] / blocks[sm] / last if blocks[sm] else float("nan") for sm in sms]
        by_block = [total / self.launches / last for total in totals[1:first_sm]]
        return Reading({"p2": by_sm, "p3": by_block}, seconds)

    def _run(self, sm_ids: int) -> tuple[Sequence[int], float]:
        race, tally = cuda.Kernel("race", "race", self.shared_bytes), cuda.Kernel("race", "tally")
        first, size = self.counter_offset // 4, self.launches * self.blocks
        stride = max(self.counter_stride // 4, 1) if self.batched else 0
        counters = cuda.zeros(first + stride * self.launches + 1)
        tickets, sms, seen = (cuda.zeros(size) for _ in range(3))
        results, totals = cuda.zeros(self.blocks, "f"), cuda.zeros(1 + self.blocks + 2 * sm_ids, "Q")

        def launch_all() -> None:
            for launch in range(self.launches):
                if not self.batched:
                    counters.clear()
                settings = (first + stride * launch, launch, self.burn, self.delay)
                race(self.blocks, self.threads, counters, *settings, tickets, sms, results)
                if not self.batched:
                    cuda.synchronise()
            sizes = (self.blocks, self.launches, sm_ids)
            tally(-(-size // _TALLY_THREADS), _TALLY_THREADS, tickets, sms, seen, *sizes, totals)

        seconds = cuda.timed(cuda.as_graph(launch_all) if self.batched else launch_all)
        return totals.read(), seconds


def _sm_id_bound() -> int:
    bound = cuda.zeros(1)
    cuda.Kernel("race", "sm_id_bound")(1, 1, bound)
    return bound.read()[0]
