"""Does a block's ID stay what it was? P3 is indexed by it, and SETCTAID.X can rewrite it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import cupy
import numpy as np

from .. import child, sources
from ..failure import Failure
from ..limits import require
from ..patching import ENCODINGS, patched

if TYPE_CHECKING:
    from ..replicate import Gpu

TABLE = "block_ids"
NEEDS = "cupy"
OPTIONS = {"blocks": 256, "patch": False, "launch_timeout": 10.0}
TIMEOUT = 180

R11 = 7


def measure(options: dict, gpu: Gpu) -> list[dict]:
    require(options, blocks=(2, 4096), launch_timeout=(1, 60))
    if options["patch"] and not (gpu.owned and gpu.allow_patch):
        raise Failure(
            "patch-refused",
            "Patched kernels run only on a host marked `owned: true`, and only with --allow-patch.",
            "Never patch a rented or shared GPU. Without the `patch` option the observer runs anywhere.",
        )
    blocks = options["blocks"]
    rows = [observe(launch) for launch in _launches(("control", "unpatched"), blocks)]
    for launch in _launches(tuple(ENCODINGS) if options["patch"] else (), blocks):
        row = _in_child(launch, options["launch_timeout"])
        check = _in_child({**launch, "trial": "unpatched"}, options["launch_timeout"])
        healthy = sorted(check.get("before", [])) == list(range(blocks)) and check["before"] == check["after"]
        rows.append({**row, "gpu_healthy": healthy})
        if not healthy:
            break
    return [{**row, "protocol": f"block-id-{blocks}x1"} for row in rows]


def observe(launch: dict) -> dict:
    trial, blocks = launch["trial"], launch["blocks"]
    cubin = patched(_cubin(), trial) if trial in ENCODINGS else _cubin()
    seen, counter = cupy.zeros(3 * blocks, "uint32"), cupy.zeros(1, "uint32")
    module = cupy.cuda.Module()
    module.load(cubin)
    kernel = module.get_function("observe_after_load" if launch["shared_load"] else "observe_plain")
    kernel((blocks,), (1,), (seen, counter, np.uint32(R11), np.int32(trial == "control")))
    before, after, r11 = seen.get().reshape(blocks, 3).T.tolist()
    return {
        "trial": trial,
        "shared_load": launch["shared_load"],
        "before": before,
        "after": after,
        "r11": r11,
    }


@functools.cache
def _cubin() -> bytes:
    try:
        source = sources.read("kernels/block_id.cu")
        return cupy.cuda.compiler.compile_using_nvrtc(source, cache_in_memory=True)[0]
    except Exception as error:
        raise Failure(
            "compile-failed",
            f"CuPy could not compile a kernel: {type(error).__name__}: {error}",
            "Run `fleet doctor` on this host: CuPy and its CUDA libraries must fit the driver.",
        ) from None


def _launches(trials: tuple[str, ...], blocks: int) -> list[dict]:
    return [
        {"trial": trial, "shared_load": load, "blocks": blocks} for trial in trials for load in (False, True)
    ]


def _in_child(launch: dict, timeout: float) -> dict:
    """A launch that hangs or faults is a result too."""
    try:
        return child.call("probes.block_id", "observe", launch, timeout)
    except Failure as failure:
        return {"trial": launch["trial"], "shared_load": launch["shared_load"], "error": failure.code}
