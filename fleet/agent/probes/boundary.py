"""Where the leak ends: ordinary workloads' output bits, and clock and power under load."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import torch

from ..limits import require, too_hot
from ..tensors import repeat, rounded, timed, ulp_residuals, upload
from ..transformer import WIDTH, Transformer

if TYPE_CHECKING:
    from ..replicate import Gpu

TABLE = "boundary"
NEEDS = "torch"
OPTIONS = {
    "repeats": 200,
    "tf32_repeats": 300,
    "layers": 6,
    "matrix_size": 4096,
    "load_seconds": 30.0,
    "max_temperature_c": 85.0,
}
TIMEOUT = 300

# The digest and the nondeterministic share cover the whole output; a vector is kept of its start.
KEPT = 1024
TF32_DEPTH = 1 << 20
WARM_UPS, BATCH = 20, 40
SAMPLE_SECONDS = 0.1


def measure(options: dict, gpu: Gpu) -> list[dict]:
    require(options, repeats=(2, 10_000), tf32_repeats=(2, 10_000), layers=(1, 24))
    require(options, matrix_size=(32, 8192), load_seconds=(0, 3600))
    repeats, size = options["repeats"], options["matrix_size"]
    torch.set_float32_matmul_precision("highest")

    model, shape = Transformer(options["layers"]), f"layers{options['layers']}-width{WIDTH}"
    square = _product(np.random.RandomState(11).random_sample, size, size)
    rows = [
        _output("forward", shape, model.forward, repeats),
        _output("backward", shape, model.backward, repeats),
        _output("gemm", f"{size}x{size}x{size}", square, repeats),
    ]
    random = np.random.RandomState(2026)
    deep = _product(lambda shape: random.uniform(-1, 1, shape), 8, TF32_DEPTH)
    torch.set_float32_matmul_precision("high")
    rows.append(_output("tf32", f"8x{TF32_DEPTH}x8", deep, options["tf32_repeats"]))
    torch.set_float32_matmul_precision("highest")
    if options["load_seconds"]:
        rows += _load(square, options, gpu)
    return [{**row, "epoch": 0, "deterministic": False} for row in rows]


def _product(draw: Callable[[tuple[int, int]], np.ndarray], side: int, depth: int) -> Callable[..., Any]:
    left, right = (upload(draw(shape).astype(np.float32)) for shape in ((side, depth), (depth, side)))

    def run(exact: bool = False) -> Any:
        return (left[: -(-KEPT // side)].double() @ right.double() if exact else left @ right).flatten()

    return run


def _output(workload: str, settings: str, run: Callable[..., Any], repeats: int) -> dict:
    outputs, summary = repeat(run, repeats, KEPT)
    reference = run(exact=True)[:KEPT].cpu().numpy()
    return {
        **summary,
        "workload": workload,
        "protocol": f"{workload}-{settings}-r{repeats}",
        "channel": "mean",
        "values": rounded(ulp_residuals(outputs, reference).mean(dim=0)),
    }


def _load(run: Callable[[], Any], options: dict, gpu: Gpu) -> list[dict]:
    seconds, limit = options["load_seconds"], options["max_temperature_c"]
    samples = []
    timed(run, WARM_UPS)
    started = time.monotonic()
    while True:
        next_sample = time.monotonic() + SAMPLE_SECONDS
        while time.monotonic() < next_sample:
            timed(run, BATCH)
        now, elapsed = gpu.telemetry(), round(time.monotonic() - started, 3)
        samples.append((elapsed, now["sm_clock_mhz"], now["power_w"], now["temperature_c"]))
        if elapsed >= seconds or too_hot(now, limit):
            break
    protocol = f"load-{options['matrix_size']}-{seconds:g}s-limit{limit:g}"
    about = {"workload": "load", "protocol": protocol, "gpu_seconds": elapsed}
    names = ("seconds", "clock_mhz", "power_w", "temperature_c")
    return [{**about, "channel": name, "values": values} for name, values in zip(names, zip(*samples))]
