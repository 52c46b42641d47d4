"""Can launch settings make this die's fingerprint look like another's? Measures P2 under many of them."""

from __future__ import annotations

import itertools
import random
import zlib
from typing import TYPE_CHECKING

from ..limits import require
from ..race import Race

if TYPE_CHECKING:
    from ..replicate import Gpu

TABLE = "forgery"
NEEDS = "driver"
OPTIONS = {"launches": 1500, "wide_settings": 64, "wide_launches": 200}
TIMEOUT = 600

CANONICAL = Race()
PUBLISHED_KNOBS = {
    "blocks": (1024, 2048, 8192),
    "threads": (64, 256),
    "burn": (5000, 40000),
    "delay": (8000, 30000),
}
NEW_KNOBS = {"shared_bytes": (16384, 32768, 49152), "counter_offset": (4096, 65536, 1 << 20)}
WIDE_KNOBS: dict[str, tuple] = {
    "blocks": (1024, 2048, 3072, 4096, 6144, 8192),
    "threads": (32, 64, 128, 256, 512, 1024),
    "burn": (256, 1000, 5000, 15000, 40000),
    "delay": (0, 8000, 30000),
    **{name: (0, *values) for name, values in NEW_KNOBS.items()},
}
# In the wide sweep, relative to the canonical launch.
MOST_WORK = 4


def measure(options: dict, gpu: Gpu) -> list[dict]:
    require(options, launches=(1, 10_000), wide_settings=(0, 1000), wide_launches=(1, 10_000))
    sweeps = (
        ("canonical", [CANONICAL], options["launches"]),
        ("published", _one_at_a_time(PUBLISHED_KNOBS), options["launches"]),
        ("wide", wide_sweep(options["wide_settings"], gpu.uuid), options["wide_launches"]),
    )
    return [
        _measured(sweep, race._replace(launches=launches), gpu.sm_count)
        for sweep, races, launches in sweeps
        for race in races
    ]


def wide_sweep(count: int, uuid: str) -> list[Race]:
    """Each new knob alone, then combinations. Each GPU draws its own, so that a larger fleet covers more."""
    singles = _one_at_a_time(NEW_KNOBS)
    taken = {CANONICAL, *singles, *_one_at_a_time(PUBLISHED_KNOBS)}
    grid = (
        CANONICAL._replace(**dict(zip(WIDE_KNOBS, values)))
        for values in itertools.product(*WIDE_KNOBS.values())
    )
    others = [race for race in grid if _work(race) <= MOST_WORK * _work(CANONICAL) and race not in taken]
    # One of 64 orders, so that a pseudonymised result cannot confirm a guess at the UUID.
    random.Random(zlib.crc32(uuid.encode()) % 64).shuffle(others)
    return (singles + others)[:count]


def _one_at_a_time(knobs: dict) -> list[Race]:
    return [CANONICAL._replace(**{name: value}) for name, values in knobs.items() for value in values]


def _work(race: Race) -> int:
    return race.blocks * race.threads * (race.burn + race.delay)


def _measured(sweep: str, race: Race, sm_count: int) -> dict:
    ranks = race.measure(sm_count)
    return {
        "protocol": f"forgery-{race.blocks}x{race.threads}-fma{race.burn}-delay{race.delay}"
        f"-shared{race.shared_bytes}-counter{race.counter_offset}-n{race.launches}",
        "sweep": sweep,
        "blocks": race.blocks,
        "threads": race.threads,
        "chain": race.burn,
        "delay": race.delay,
        "shared_bytes": race.shared_bytes,
        "counter_offset": race.counter_offset,
        "launches": race.launches,
        "gpu_seconds": ranks.gpu_seconds,
        "values": ranks.channels["p2"],
    }
