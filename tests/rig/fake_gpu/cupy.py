"""As much of CuPy as the agent uses, with each kernel done in NumPy on a toy die."""

import os
import time
from types import SimpleNamespace

import fake_kernels
import machine
import numpy as np

if machine.described().get("no_cupy"):
    raise ModuleNotFoundError("No module named 'cupy'")

__version__ = "14.0.0"
_captured = None


class Array(np.ndarray):
    def get(self):
        return np.array(self)

    @property
    def data(self):
        return SimpleNamespace(memset_async=lambda value, size: self.fill(value), ptr=self.ctypes.data)


def asarray(values, dtype=None):
    return np.array(values, dtype).view(Array)


def zeros(shape, dtype):
    return np.zeros(shape, dtype).view(Array)


empty = zeros


class Kernel:
    def __init__(self, name):
        self.function = getattr(fake_kernels, name)
        self.gpu = machine.visible()[0]

    def __call__(self, grid, block, arguments, shared_mem=0):
        if self.gpu.get("hangs"):
            time.sleep(600)
        if self.gpu.get("crashes"):
            os.abort()

        def launch():
            self.function(self.gpu, grid[0], *arguments)

        launch() if _captured is None else _captured.append(launch)


class RawModule:
    def __init__(self, code, **options):
        self.code = code

    def get_function(self, name):
        if machine.described().get("no_nvrtc"):
            raise RuntimeError("CuPy failed to load libnvrtc.so.12")
        assert f"void {name}(" in self.code
        return Kernel(name)


class Stream:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def begin_capture(self):
        global _captured
        _captured = []

    def end_capture(self):
        global _captured
        launches, _captured = _captured, None
        return SimpleNamespace(upload=lambda: None, launch=lambda: [launch() for launch in launches])


class Event:
    def record(self):
        self.at = time.perf_counter()

    def synchronize(self):
        pass


cuda = SimpleNamespace(
    Stream=Stream,
    Event=Event,
    Device=lambda: SimpleNamespace(
        synchronize=lambda: None, attributes={"MaxSharedMemoryPerBlockOptin": 1 << 16}
    ),
    get_elapsed_time=lambda start, end: 1000 * (end.at - start.at),
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(runtimeGetVersion=lambda: 13000),
)
