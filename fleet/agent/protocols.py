"""The launch sequences of the active probe. A protocol's name changes with any of its settings."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import laps, race, sums
from .laps import Laps
from .race import Race

PUBLISHED = "published-4096x128-fma15000-n3000"
TUNED = "tuned-a"

LIGHT = Laps("pace", threads=32, launches=12, before=50, counted=750, after=25, pause=0.02)
HEAVY = LIGHT._replace(threads=512)
REACH = Laps("reach", threads=1, launches=1, before=32, counted=256, after=48)


def _row(channel: str, values: np.ndarray, gpu_seconds: float, **more: object) -> dict:
    # Eight digits are all that float32 keeps; more would only lengthen the record.
    rounded = [float(f"{value:.8g}") for value in values.tolist()]
    return {"channel": channel, "values": rounded, "gpu_seconds": gpu_seconds, **more}


def _published_channels(gpu: Any, sum_launches: int, settings: Race) -> list[dict]:
    histogram = sums.run(sum_launches, settings.batched)
    ranks = race.run(settings, gpu.sm_count)
    return [
        _row("p1", histogram.counts, histogram.gpu_seconds, bins=histogram.bins.tolist()),
        _row("p2", ranks.by_sm, ranks.gpu_seconds),
        _row("p3", ranks.by_block, ranks.gpu_seconds),
    ]


def _lap_channels(gpu: Any, suffix: str, settings: Laps) -> list[dict]:
    counts = laps.run(settings, gpu.sm_count)
    relative = counts.tickets / counts.tickets.mean(axis=1, keepdims=True)
    if settings.kernel == "pace":
        names, by_sm = ("pace", "clock"), 1000 * counts.cycles / counts.nanoseconds
    else:
        names, by_sm = ("reach", "latency"), counts.cycles / (settings.counted * laps.ATOMICS_PER_LAP)
    return [
        _row(names[0] + suffix, relative.mean(axis=0), counts.gpu_seconds),
        _row(names[1] + suffix, counts.by_sm(by_sm).mean(axis=0), counts.gpu_seconds),
    ]


def published(gpu: Any) -> list[dict]:
    rows = _published_channels(gpu, 6000, Race())
    return [{**row, "protocol": PUBLISHED} for row in rows]


def tuned(gpu: Any) -> list[dict]:
    rows = [
        *_published_channels(gpu, 64, Race(launches=32, batched=True)),
        *_lap_channels(gpu, "", REACH),
        *_lap_channels(gpu, "", LIGHT),
        *_lap_channels(gpu, "-loaded", HEAVY),
    ]
    return [{**row, "protocol": TUNED} for row in rows]


def measure(gpu: Any, choice: str, epochs: int) -> list[dict]:
    """Each row carries the sensors as they stood when its protocol ended."""
    sequences = {"tuned": [tuned], "published": [published], "both": [tuned, published]}[choice]
    rows = []
    for epoch in range(epochs):
        for sequence in sequences:
            measured, sensors = sequence(gpu), gpu.telemetry()
            rows += [{**row, **sensors, "epoch": epoch} for row in measured]
    return rows
