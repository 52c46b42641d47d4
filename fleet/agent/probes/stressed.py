"""The fingerprint before and straight after a full load, in one process."""

from __future__ import annotations

import time
from typing import Any

from .. import cuda, fingerprint
from ..limits import require, too_hot

TABLE = "fingerprints"
NEEDS = "driver"
OPTIONS = {
    "protocol": "tuned",
    "epochs": 1,
    "load_seconds": 60.0,
    "max_temperature_c": 85.0,
    "move_allocations": True,
}
CHOICES = {"protocol": ["tuned", "published", "both"]}
TIMEOUT = 600

_VECTORS = 1 << 24
_SAMPLE_SECONDS = 0.1


def measure(options: dict, gpu: Any) -> list[dict]:
    require(options, epochs=(1, fingerprint.MOST_EPOCHS), load_seconds=(0, 86400), max_temperature_c=(0, 95))
    cold = fingerprint.measure(gpu, options["protocol"], options["epochs"])
    load = _load(gpu, options["load_seconds"], options["max_temperature_c"])
    hot = fingerprint.measure(gpu, options["protocol"], options["epochs"])
    return cold + [{**row, **load, "condition": "stressed"} for row in hot]


def _load(gpu: Any, seconds: float, limit: float) -> dict:
    burn = cuda.Kernel("load", "load")
    data = cuda.zeros(4 * _VECTORS, "f")
    samples = [gpu.telemetry()]
    began = time.monotonic()
    while not too_hot(samples[-1], limit) and time.monotonic() - began < seconds:
        next_sample = time.monotonic() + _SAMPLE_SECONDS
        while time.monotonic() < next_sample:
            cuda.synchronise()
            for _ in range(32):
                burn(gpu.sm_count * 8, 256, data, _VECTORS)
        samples.append(gpu.telemetry())
    cuda.synchronise()

    def steady(name: str) -> float | None:
        readings = [sample[name] for sample in samples[len(samples) // 2 :] if sample[name] is not None]
        return sum(readings) / len(readings) if readings else None

    return {
        "load_seconds": time.monotonic() - began,
        "load_peak_temperature_c": max(sample["temperature_c"] for sample in samples),
        "load_sm_clock_mhz": steady("sm_clock_mhz"),
        "load_power_w": steady("power_w"),
        "load_hit_limit": too_hot(samples[-1], limit),
    }
