"""Deterministic mode off and on: the passive leak, the cost in time, and the active probe."""

from __future__ import annotations

import os
import statistics
from typing import TYPE_CHECKING

import torch

from .. import collisions
from ..limits import require
from ..race import Race
from ..tensors import Run, deterministic_mode, repeat, timed
from ..transformer import WIDTH, Transformer

if TYPE_CHECKING:
    from ..replicate import Gpu

TABLE = "defence"
NEEDS = "torch"
OPTIONS = {"bins": 65536, "repeats": 200, "layers": 6, "timed_repeats": 40, "launches": 3000}
TIMEOUT = 300

MODES = (False, True)
ROUNDS = 5


def measure(options: dict, gpu: Gpu) -> list[dict]:
    require(options, bins=(16, 1 << 17), repeats=(2, 2000), layers=(1, 24))
    require(options, timed_repeats=(2, 10_000), launches=(0, 10_000))
    # cuBLAS reads this once. Without it, older releases of torch warn at each product, which would be timed.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_float32_matmul_precision("highest")
    bins, repeats, each = options["bins"], options["repeats"], options["timed_repeats"]
    rows = []

    sums = collisions.sparse(bins)
    name = {"workload": "index_add", "protocol": f"index_add-k{bins}-per4-r{repeats}-timed{ROUNDS}x{each}"}
    for on, seconds in _seconds_per_repeat(sums, each).items():
        with deterministic_mode(on):
            rows.append(
                {**sums.signs(repeats)[0], **name, "deterministic": on, "seconds_per_repeat": seconds}
            )

    model = Transformer(options["layers"])
    for workload, run in (("forward", model.forward), ("backward", model.backward)):
        protocol = f"{workload}-layers{options['layers']}-width{WIDTH}-timed{ROUNDS}x{each}"
        name = {"workload": workload, "protocol": protocol}
        for on, seconds in _seconds_per_repeat(run, each).items():
            with deterministic_mode(on):
                _, summary = repeat(run, each, kept=1024)
            rows.append({**summary, **name, "deterministic": on, "seconds_per_repeat": seconds})

    if options["launches"]:
        rows += _active(options["launches"], gpu)
    return [{**row, "epoch": 0} for row in rows]


def _seconds_per_repeat(run: Run, repeats: int) -> dict[bool, float]:
    """The median round of each mode. The modes take turns to go first, after a round that warms both up."""
    rounds: dict[bool, list[float]] = {on: [] for on in MODES}
    for number in range(1 + ROUNDS):
        for on in MODES[::-1] if number % 2 else MODES:
            with deterministic_mode(on):
                rounds[on].append(timed(run, repeats) / repeats)
    return {on: statistics.median(seconds[1:]) for on, seconds in rounds.items()}


def _active(launches: int, gpu: Gpu) -> list[dict]:
    settings = Race(launches=launches)
    protocol = f"published-{settings.blocks}x{settings.threads}-fma{settings.burn}-n{launches}"
    rows = []
    for on in MODES:
        with deterministic_mode(on):
            ranks = settings.measure(gpu.sm_count)
        about = {
            "workload": "active",
            "protocol": protocol,
            "deterministic": on,
            "gpu_seconds": ranks.gpu_seconds,
        }
        for channel, values in ranks.channels.items():
            rows.append({**about, "channel": channel, "values": [round(value, 6) for value in values]})
    return rows
