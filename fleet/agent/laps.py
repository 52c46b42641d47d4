"""Lap races, one block on each SM: each SM's distance from the L2 cache, and its clock under a burst."""

from __future__ import annotations

from array import array
from typing import NamedTuple

from . import cuda
from .readings import GAP_NANOSECONDS, Reading, in_sm_order, megahertz, not_a_permutation, typical

_WORDS_PER_COUNTER = 1024
_ATOMICS_PER_LAP = 64
_WORDS_PER_LINE = 32
# Launches differ by less than this share of their time when only the clock has changed.
_CLOCK_CHANGE = 0.1


class _Launch(NamedTuple):
    """What each block saw during its counted laps."""

    tickets: array
    sm: array
    cycles: array
    nanoseconds: array
    began: array


class Laps(NamedTuple):
    """`kernel` is latency or sag. Each launch runs `before` laps, the `counted` ones, and `after` more."""

    kernel: str
    threads: int
    launches: int
    before: int
    counted: int
    after: int

    def measure(self, sm_count: int) -> Reading:
        launches, seconds = self._run(sm_count)
        if not all(all(launch.tickets) for launch in launches):
            raise not_a_permutation()
        channels = {
            self.kernel: typical(in_sm_order(launch.sm, self._timed(launch)) for launch in launches),
            # Blocks land on other SMs from launch to launch, so without %smid only sorted values compare.
            self.kernel + "-tickets": typical(_shares(launch.tickets) for launch in launches),
        }
        return Reading(channels, seconds, _disturbed(launches))

    def _timed(self, launch: _Launch) -> list[float]:
        if self.kernel == "sag":
            return megahertz(launch.cycles, launch.nanoseconds)
        return [cycles / (self.counted * _ATOMICS_PER_LAP) for cycles in launch.cycles]

    def _run(self, sm_count: int) -> tuple[list[_Launch], float]:
        kernel, fields = cuda.Kernel("laps", self.kernel, cuda.whole_sm()), len(_Launch._fields)
        size = sm_count * fields
        counters, out = cuda.zeros(self.launches * _WORDS_PER_COUNTER), cuda.zeros(self.launches * size)
        # Each launch of latency walks lines of its own, one for each atomic.
        lines = self.launches * self.counted * _ATOMICS_PER_LAP if self.kernel == "latency" else 1
        scratch = cuda.zeros(lines * _WORDS_PER_LINE)

        def launch_all() -> None:
            for launch in range(self.launches):
                laps = (self.before, self.counted, self.after)
                kernel(sm_count, self.threads, counters, launch, *laps, out, scratch)

        seconds = cuda.timed(cuda.as_graph(launch_all))
        words = out.read()
        return [
            _Launch(*(words[start + field : start + size : fields] for field in range(fields)))
            for start in range(0, len(words), size)
        ], seconds


def _shares(tickets: array) -> list[float]:
    mean = sum(tickets) / len(tickets)
    return [count / mean for count in sorted(tickets)]


def _disturbed(launches: list[_Launch]) -> bool:
    """Equal launches take equal times, at equal intervals, with each block on an SM of its own."""
    starts = [launch.began[0] for launch in launches]
    intervals = [(later - earlier) % (1 << 32) for earlier, later in zip(starts, starts[1:])]
    lengths = [min(launch.nanoseconds) for launch in launches]
    return any(map(_has_gap, (intervals, lengths))) or any(
        len(set(launch.sm)) < len(launch.sm) for launch in launches
    )


def _has_gap(times: list[int]) -> bool:
    if not times:
        return False
    usual = sorted(times)[(len(times) - 1) // 2]
    return max(times) - usual > GAP_NANOSECONDS + _CLOCK_CHANGE * usual
