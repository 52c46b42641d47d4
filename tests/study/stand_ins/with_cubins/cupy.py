"""First on the path, this loads the fake CuPy and adds cubins that act as the block-ID article reports."""

import importlib
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

sys.path.remove(str(Path(__file__).parent))
del sys.modules["cupy"]
cupy = importlib.import_module("cupy")

NANOSLEEP, TO_ZERO, TO_R11 = (
    bytes.fromhex(word)[::-1] for word in ("000001d50000795d", "00000000ff05731f", "000000000b05731f")
)


class Module:
    def load(self, cubin):
        self.instruction = cubin[:8]

    def get_function(self, name):
        return lambda grid, block, arguments: self.observe(name, grid[0], *arguments)

    def observe(self, name, blocks, seen, counter, r11, control):
        gpu = cupy.machine["gpus"][0]
        folder = Path(os.environ["FAKE_GPUS"]).parent
        patched = self.instruction != NANOSLEEP
        with (folder / "launches").open("a") as log:
            print("patched" if patched else "unpatched", os.getpid(), file=log)
        if patched and gpu.get("wedged_by_patch"):
            (folder / "wedged").touch()
            time.sleep(600)
        if (folder / "wedged").exists():
            raise RuntimeError("cudaErrorLaunchFailure")
        before = after = np.random.default_rng().permutation(blocks)
        if control or (gpu.get("rewrites_block_id") and name == "observe_after_load"):
            after = 0 * before
        elif patched and name == "observe_after_load":
            after = np.full(blocks, {TO_ZERO: 0, TO_R11: r11}[self.instruction])
        seen[:] = np.column_stack([before, after, np.full(blocks, r11)]).ravel()


cupy.cuda.Module = Module
cupy.cuda.compiler = SimpleNamespace(
    compile_using_nvrtc=lambda source, cache_in_memory: (2 * (NANOSLEEP + bytes(8)), None)
)
