"""As much of CuPy as the doctor and the tests' own probes use."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np

machine = json.loads(Path(os.environ["FAKE_GPUS"]).read_text())
if machine.get("no_cupy"):
    raise ModuleNotFoundError("No module named 'cupy'")

# As CuPy 14.3 does, even with its cache in memory.
Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser().mkdir(parents=True, exist_ok=True)

__version__ = "14.0.0"


class Array(np.ndarray):
    def get(self):
        return np.array(self)


def zeros(shape, dtype):
    return np.zeros(shape, dtype).view(Array)


empty = zeros


class RawModule:
    def __init__(self, code):
        self.code = code

    def get_function(self, name):
        if machine.get("no_nvrtc"):
            raise RuntimeError("CuPy failed to load libnvrtc.so.12")
        assert f"void {name}(" in self.code


cuda = SimpleNamespace(
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(runtimeGetVersion=lambda: 13000),
)
