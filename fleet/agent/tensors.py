"""What the torch probes share: the mode switch, and the summary of a workload's repeated output."""

from __future__ import annotations

import hashlib
import time
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import torch

if TYPE_CHECKING:
    from collections.abc import Iterator

# Runs once and returns a flat float32 tensor on the GPU, which the next run may overwrite.
Run = Callable[[], Any]


def upload(values: np.ndarray) -> Any:
    """Inputs are drawn on the CPU: torch's GPU generator gives other numbers on other models."""
    return torch.from_numpy(values).cuda()


@contextmanager
def deterministic_mode(on: bool) -> Iterator[None]:
    """`use_deterministic_algorithms(on, warn_only=True)`, less that call's slow import of the compiler."""
    torch.set_deterministic_debug_mode("warn" if on else "default")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


def timed(run: Run, repeats: int) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(repeats):
        run()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def repeat(run: Run, repeats: int, kept: int | None = None) -> tuple[Any, dict]:
    """The first `kept` elements of every repeat, and the columns that describe the whole output."""
    first = run().clone()
    varied = torch.zeros_like(first, dtype=torch.bool)
    outputs = first.new_empty((repeats, len(first[:kept])))
    torch.cuda.synchronize()
    started = time.perf_counter()
    for row in outputs:
        output = run()
        row.copy_(output[:kept])
        varied |= output.view(torch.int32) != first.view(torch.int32)
        # Each repeat starts on an idle GPU, as it does when its output is read.
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    ordered = outputs.view(torch.int32).sort(dim=0).values
    distinct = 1 + (ordered[1:] != ordered[:-1]).sum(dim=0).cpu().numpy()
    return outputs, {
        "repeats": repeats,
        "gpu_seconds": seconds,
        "output_sha256": hashlib.sha256(first.cpu().numpy()).hexdigest(),
        "nondeterministic_share": int(varied.sum()) / len(varied),
        "distinct_median": float(np.median(distinct)),
        "distinct_max": int(distinct.max()),
    }


def ulp_residuals(outputs: Any, reference: np.ndarray) -> Any:
    """Each output's error against its float64 reference, in float32 steps at that size (at 1 for a 0)."""
    step = np.spacing(np.where(reference == 0, 1, np.abs(reference)).astype(np.float32))
    return (outputs.double() - upload(reference)) / upload(step.astype(np.float64))


def rounded(values: Any) -> list[float]:
    return values.cpu().numpy().round(6).tolist()
