"""Does the ordinary output of `torch.index_add_` show which die computed it?"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import collisions
from ..limits import require

if TYPE_CHECKING:
    from ..replicate import Gpu

TABLE = "passive"
NEEDS = "torch"
OPTIONS = {
    "bins": 65536,
    "repeats": 400,
    "epochs": 2,
    "control_repeats": 4000,
    "move_allocations": True,
}
TIMEOUT = 300

SMALL_BINS, SMALL_REPEATS = 4096, 300


def measure(options: dict, gpu: Gpu) -> list[dict]:
    require(options, bins=(16, 1 << 17), repeats=(2, 2000), epochs=(1, 6), control_repeats=(0, 20_000))
    bins, repeats, control_repeats = options["bins"], options["repeats"], options["control_repeats"]

    # First, so that where its buffers lie does not depend on the controls. Its epochs share those buffers.
    main = collisions.sparse(bins)
    rows = []
    for epoch in range(options["epochs"]):
        rows += _named(main.signs(repeats), "index_add", f"k{bins}-per4", epoch)
    if not control_repeats:
        return rows

    if bins != SMALL_BINS:
        small = collisions.sparse(SMALL_BINS).signs(min(SMALL_REPEATS, control_repeats))
        rows += _named(small, "index_add", f"k{SMALL_BINS}-per4")
    rows += _named(collisions.dense().moments(control_repeats), "dense", "n1048576-k256")
    rows += _named(collisions.scatter_winners(control_repeats), "scatter", "n2097152-k1024")
    return rows


def _named(rows: list[dict], workload: str, settings: str, epoch: int = 0) -> list[dict]:
    name = {"workload": workload, "epoch": epoch, "deterministic": False}
    return [{**row, **name, "protocol": f"{workload}-{settings}-r{row['repeats']}"} for row in rows]
