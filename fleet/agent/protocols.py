"""The launch sequences of the active probe. A protocol's name changes with any of its settings."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from . import laps, race, sums
from .laps import Laps
from .race import Race

PUBLISHED = "published-4096x128-fma15000-n3000"
TUNED = "tuned-1"

ATOMICS_PER_LAP = 64
# Each launch walks its own 2 MiB, one 128-byte line at a time.
LATENCY = Laps("latency", threads=1, launches=2, before=32, counted=256, after=48, scratch_words=1 << 20)
SAG = Laps("sag", threads=512, launches=128, before=10, counted=64, after=10)

# As many as fit in one record, under both protocols and both conditions.
MOST_EPOCHS = 16
SETTLE_SECONDS = 2.0
STEADY_SECONDS = 0.4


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


def _typical(launches: np.ndarray) -> np.ndarray:
    """The mean of the middle half, which an interrupted launch cannot move."""
    quarter = len(launches) // 4
    return np.sort(launches, axis=0)[quarter : len(launches) - quarter].mean(axis=0)


def _lap_channels(name: str, counts: laps.Counts, timed_values: np.ndarray) -> list[dict]:
    # Blocks land on other SMs from launch to launch, so without %smid only the sorted values compare.
    tickets = np.sort(counts.tickets / counts.tickets.mean(axis=1, keepdims=True), axis=1)
    return [
        _row(name, _typical(counts.by_sm(timed_values)), counts.gpu_seconds),
        _row(name + "-tickets", _typical(tickets), counts.gpu_seconds),
    ]


def _settle(gpu: Any) -> None:
    """After a load the clock climbs back for some tenths of a second. Waits for that, with the GPU idle."""
    began = changed = time.monotonic()
    clock = None
    while time.monotonic() < min(began + SETTLE_SECONDS, changed + STEADY_SECONDS):
        now = gpu.telemetry()
        if now["sm_clock_mhz"] == now["max_sm_clock_mhz"] and not now["throttled"]:
            return
        if now["sm_clock_mhz"] != clock or now["throttled"]:
            clock, changed = now["sm_clock_mhz"], time.monotonic()
        time.sleep(0.02)


def published(gpu: Any) -> list[dict]:
    rows = _published_channels(gpu, 6000, Race())
    return [{**row, "protocol": PUBLISHED} for row in rows]


def tuned(gpu: Any) -> list[dict]:
    _settle(gpu)
    walk, burst = laps.run(LATENCY, gpu.sm_count), laps.run(SAG, gpu.sm_count)
    rows = [
        *_lap_channels("latency", walk, walk.cycles / (LATENCY.counted * ATOMICS_PER_LAP)),
        *_lap_channels("sag", burst, 1000 * burst.cycles / burst.nanoseconds),
        *_published_channels(gpu, 64, Race(launches=32, batched=True)),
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
