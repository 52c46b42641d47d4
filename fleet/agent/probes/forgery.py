"""Can launch settings make this die look like another? Sweeps those of P2 and of the verdicts' channels."""

from __future__ import annotations

import itertools
import random
import zlib
from typing import TYPE_CHECKING, Any

from .. import fingerprint
from ..limits import require
from ..protocols import TUNED, Protocol
from ..race import Race

if TYPE_CHECKING:
    from ..replicate import Gpu

TABLE = "forgery"
NEEDS = "driver"
OPTIONS = {
    "channels": "all",
    "launches": 1500,
    "wide_settings": 64,
    "wide_launches": 200,
    "verdict_settings": 48,
}
CHOICES = {"channels": ["all", "verdict"]}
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
# By the channel that they bear on. Latency's counted laps must be a power of two.
VERDICT_KNOBS: dict[str, dict[str, tuple[int, ...]]] = {
    "latency": {"threads": (2, 32), "before": (0, 128), "counted": (16, 64, 512)},
    "sag": {"threads": (64, 128, 256, 384), "before": (0, 40, 160), "counted": (16, 256)},
    "burst": {
        "threads": (64, 128, 256, 384),
        "period": (69632, 262144),
        "skipped": (0, 14336),
        "length": (16384, 65536),
    },
}


def measure(options: dict, gpu: Gpu) -> list[dict]:
    require(options, launches=(1, 10_000), wide_settings=(0, 1000), wide_launches=(1, 10_000))
    require(options, verdict_settings=(0, 400))
    rows = [
        {**row, "sweep": "verdict" if changes else "verdict-canonical", "setting": _named(changes)}
        for changes in [{}, *verdict_sweep(options["verdict_settings"], gpu.uuid)]
        for row in fingerprint.undisturbed(gpu, _changed(changes), verdict=True)
    ]
    if options["channels"] == "verdict":
        return rows
    sweeps = (
        ("canonical", [CANONICAL], options["launches"]),
        ("published", _one_at_a_time(PUBLISHED_KNOBS), options["launches"]),
        ("wide", wide_sweep(options["wide_settings"], gpu.uuid), options["wide_launches"]),
    )
    return rows + [
        _measured(sweep, race._replace(launches=launches), gpu.sm_count)
        for sweep, races, launches in sweeps
        for race in races
    ]


def verdict_sweep(count: int, uuid: str) -> list[dict[tuple[str, str], int]]:
    """Each knob alone, then combinations that leave latency alone: a twin has the right one already."""
    knobs = {
        (channel, name): values for channel, own in VERDICT_KNOBS.items() for name, values in own.items()
    }
    sweep = [{knob: value} for knob, values in knobs.items() for value in values]
    chance = _own_chance(uuid)
    while len(sweep) < count:
        drawn = {
            knob: chance.choice((None, *values)) for knob, values in knobs.items() if knob[0] != "latency"
        }
        changes = {knob: value for knob, value in drawn.items() if value is not None}
        if changes and changes not in sweep:
            sweep.append(changes)
    return sweep[:count]


def _changed(changes: dict[tuple[str, str], int]) -> Protocol:
    def changed(part: Any) -> Any:
        own = {name: value for (channel, name), value in changes.items() if channel in part.judged}
        return part._replace(settings=part.settings._replace(**own))

    name = f"forgery-{TUNED.name}-{_named(changes)}"
    return TUNED._replace(name=name, parts=tuple(map(changed, TUNED.parts)))


def _named(changes: dict[tuple[str, str], int]) -> str:
    return "-".join(f"{channel}.{name}{value}" for (channel, name), value in changes.items()) or "canonical"


def _own_chance(uuid: str) -> random.Random:
    """One of 64 sequences, so that a pseudonymised result cannot confirm a guess at the UUID."""
    return random.Random(zlib.crc32(uuid.encode()) % 64)


def wide_sweep(count: int, uuid: str) -> list[Race]:
    """Each new knob alone, then combinations. Each GPU draws its own, so that a larger fleet covers more."""
    singles = _one_at_a_time(NEW_KNOBS)
    taken = {CANONICAL, *singles, *_one_at_a_time(PUBLISHED_KNOBS)}
    grid = (
        CANONICAL._replace(**dict(zip(WIDE_KNOBS, values)))
        for values in itertools.product(*WIDE_KNOBS.values())
    )
    others = [race for race in grid if _work(race) <= MOST_WORK * _work(CANONICAL) and race not in taken]
    _own_chance(uuid).shuffle(others)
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
