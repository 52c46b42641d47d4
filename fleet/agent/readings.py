"""What a kernel's launches yield, and the arithmetic that the kernels share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .failure import Failure

# Another process's turn lasts longer. The timer of older GPUs steps by about a microsecond.
GAP_NANOSECONDS = 50_000


class Reading(NamedTuple):
    """`disturbed` says that other work had the GPU meanwhile. Only P1 has `bins`."""

    channels: dict[str, list[float]]
    gpu_seconds: float
    disturbed: bool = False
    bins: list[int] | None = None


def typical(launches: Iterable[Sequence[float]]) -> list[float]:
    """For each position, the mean of the middle half of the launches, which a few odd ones cannot move."""
    means = []
    for values in zip(*launches):
        quarter = len(values) // 4
        middle = sorted(values)[quarter : len(values) - quarter]
        means.append(sum(middle) / len(middle))
    return means


def in_sm_order(sms: Sequence[int], values: Iterable[float]) -> list[float]:
    return [value for _, value in sorted(zip(sms, values))]


def megahertz(cycles: Iterable[int], nanoseconds: Iterable[int]) -> list[float]:
    return [1000 * count / max(time, 1) for count, time in zip(cycles, nanoseconds)]


def not_a_permutation() -> Failure:
    return Failure(
        "block-id-integrity",
        "The GPU gave an answer that fleet's kernel cannot give: blocks are missing or doubled.",
        "The kernel did not run as written. Do not trust this host, and run the `block-id` job there.",
    )
