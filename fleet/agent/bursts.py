"""Bursts on one timetable: each SM's clock with all four schedulers at work, and its GPC."""

from __future__ import annotations

from typing import NamedTuple

from . import cuda
from .readings import GAP_NANOSECONDS, Reading, in_sm_order, megahertz, not_a_permutation, typical

# At one instant the cycle counts within a GPC are closer than this, and those of two GPCs millions apart.
_CYCLES_WITHIN_A_GPC = 400


class Bursts(NamedTuple):
    """A burst begins every `period` nanoseconds and lasts `length`; the first `skipped` are untimed."""

    threads: int
    bursts: int
    period: int
    skipped: int
    length: int

    def measure(self, sm_count: int) -> Reading:
        kernel = cuda.Kernel("bursts", "bursts", cuda.whole_sm())
        gate, sink = cuda.zeros(2), cuda.zeros(1)
        blocks, timings = cuda.zeros(3 * sm_count, "Q"), cuda.zeros(2 * sm_count * self.bursts)
        timetable = (self.bursts, self.period, self.skipped, self.length)
        seconds = cuda.timed(lambda: kernel(sm_count, self.threads, gate, *timetable, blocks, timings, sink))
        words, times = blocks.read(), timings.read()
        sms, first_cycles, longest_steps = words[::3], words[1::3], words[2::3]
        if not all(first_cycles):
            raise not_a_permutation()
        clocks = megahertz(times[::2], times[1::2])
        usual = typical(clocks[start : start + sm_count] for start in range(0, len(clocks), sm_count))
        channels = {"gpc": groups(in_sm_order(sms, first_cycles)), "burst": in_sm_order(sms, usual)}
        return Reading(channels, seconds, max(longest_steps) > GAP_NANOSECONDS)


def groups(cycles: list[float]) -> list[float]:
    """Each SM's group, numbered by first appearance. SMs that share a clock have counted alike."""
    lowest: dict[float, float] = {}
    ordered = sorted(cycles)
    for previous, count in zip([float("-inf"), *ordered], ordered):
        lowest[count] = count if count - previous > _CYCLES_WITHIN_A_GPC else lowest[previous]
    numbers: dict[float, int] = {}
    return [numbers.setdefault(lowest[count], len(numbers)) for count in cycles]


def hears_other_work(seconds: float) -> bool:
    """Keeps one thread at work for so long, reading the global timer."""
    longest_step = cuda.zeros(1)
    cuda.Kernel("bursts", "watch")(1, 1, int(seconds * 1e9), longest_step)
    return longest_step.read()[0] > GAP_NANOSECONDS
