"""Takes a fingerprint under a protocol: at the card's top clock, and with no other work in between."""

from __future__ import annotations

import random
import time
from typing import TYPE_CHECKING

from .bursts import Bursts, hears_other_work
from .protocols import CHOICES, Protocol

if TYPE_CHECKING:
    from .replicate import Gpu

# As many as fit in one record, under both protocols and both conditions.
MOST_EPOCHS = 16
WARM_UP_SECONDS, STEADY_SECONDS, WARM_UP_STEP_SECONDS = 2.0, 0.4, 0.02
# Longer than a process's turn on a shared GPU.
LISTEN_SECONDS = 0.005
# The longest pause before each further try. Where the other work is this same measurement under another
# name, the two draw different pauses, and the later one finds the card free.
PAUSES = (0.1, 0.2, 0.4, 0.8, 0.8, 1.6)


def measure(gpu: Gpu, choice: str, epochs: int, verdict: bool = False) -> list[dict]:
    """With `verdict`, only the channels that verdicts use."""
    return [
        {**row, "epoch": epoch}
        for epoch in range(epochs)
        for protocol in CHOICES[choice]
        for row in undisturbed(gpu, protocol, verdict)
    ]


def undisturbed(gpu: Gpu, protocol: Protocol, verdict: bool) -> list[dict]:
    """The first try that had the GPU to itself, or else the last, marked."""
    rows = _once(gpu, protocol, verdict)
    for longest in () if gpu.known_busy else PAUSES:
        if not rows[0]["disturbed"]:
            break
        time.sleep(random.uniform(0, longest))
        rows = _once(gpu, protocol, verdict)
    return rows


def _once(gpu: Gpu, protocol: Protocol, verdict: bool) -> list[dict]:
    """Each row carries the sensors as they stood at the end."""
    parts = [part for part in protocol.parts if part.channels(verdict)]
    if protocol.warms_up:
        _warm_up(gpu)
    # The published kernels read no timer, so we listen on both sides of them.
    deaf = not any(isinstance(part.settings, Bursts) for part in parts)
    disturbed = deaf and hears_other_work(LISTEN_SECONDS)
    readings = [part.settings.measure(gpu.sm_count) for part in parts]
    disturbed |= any(reading.disturbed for reading in readings) or (deaf and hears_other_work(LISTEN_SECONDS))
    common = {"protocol": protocol.name, "disturbed": disturbed, **gpu.telemetry()}
    return [
        {
            **common,
            "channel": channel,
            # Eight digits are all that float32 keeps; more would only lengthen the record.
            "values": [float(f"{value:.8g}") for value in reading.channels[channel]],
            "gpu_seconds": reading.gpu_seconds,
            **({"bins": reading.bins} if reading.bins else {}),
        }
        for part, reading in zip(parts, readings)
        for channel in part.channels(verdict)
    ]


def _warm_up(gpu: Gpu) -> None:
    """Light work, until the clock is at its top or has stopped rising.

    Many cards idle far below it, and after a load it climbs back for some tenths of a second.
    """
    began = rose = time.monotonic()
    highest = 0
    while time.monotonic() < min(began + WARM_UP_SECONDS, rose + STEADY_SECONDS):
        now = gpu.telemetry()
        clock = now["sm_clock_mhz"] or 0
        if clock and clock >= (now["max_sm_clock_mhz"] or clock + 1) and not now["throttled"]:
            return
        if clock > highest or now["throttled"]:
            highest, rose = clock, time.monotonic()
        hears_other_work(WARM_UP_STEP_SECONDS)
