"""Compiling, batching and timing kernels with CuPy."""

from __future__ import annotations

import functools
from typing import Any, Callable

import cupy

from . import sources
from .failure import Failure


@functools.cache
def _module(file: str) -> Any:
    return cupy.RawModule(code=sources.read("kernels/" + file))


@functools.cache
def kernel(file: str, name: str) -> Any:
    try:
        return _module(file).get_function(name)
    except Exception as error:
        raise Failure(
            "compile-failed",
            f"CuPy could not compile a kernel: {type(error).__name__}: {error}",
            "Run `fleet doctor` on this host: CuPy and its CUDA libraries must fit the driver.",
        ) from None


def synchronise() -> None:
    cupy.cuda.Device().synchronize()


def timed(work: Callable[[], object]) -> float:
    """Seconds on the GPU's own clock, from before the work's first launch to the end of its last."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) / 1000


def as_graph(launches: Callable[[], object]) -> Callable[[], object]:
    """Captures the launches without running them; the result runs them all back to back."""
    stream = cupy.cuda.Stream()
    with stream:
        stream.begin_capture()
        launches()
        graph = stream.end_capture()
    graph.upload()
    return graph.launch
