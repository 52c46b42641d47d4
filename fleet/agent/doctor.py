"""What a host has and lacks for probing. It installs nothing and leaves busy GPUs alone."""

from __future__ import annotations

import sys
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec

from . import child, facts, survey
from .failure import Failure, describe

COMPILE_SECONDS = 120
CUPY_PACKAGES = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
USE_SETUP = "Run `fleet setup`, which makes a private environment with the one CuPy that fits."


def cupy_distributions() -> list[str]:
    found = []
    for name in CUPY_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return found


def answer(options: dict) -> dict:
    report: dict = {
        "python_version": sys.version.split()[0],
        "cupy": cupy_distributions(),
        "torch": find_spec("torch") is not None,
    }
    problems = []
    boards = None
    try:
        found = survey.usable_gpus()
        boards = found["boards"]
        gpus = [{"uuid": gpu["uuid"], "model": gpu["model"], "state": _state(gpu)} for gpu in found["gpus"]]
        report.update(driver=found["driver"], cuda=found["cuda"], gpus=gpus)
    except Failure as error:
        gpus = []
        problems.append(error)
    if any(gpu["state"] == "lost" for gpu in gpus):
        problems.append(
            Failure("gpu-lost", "NVML cannot reach a GPU.", "Look for Xid errors in the kernel log.")
        )
    try:
        report.update(_check_cupy(report["cupy"], gpus))
    except Failure as error:
        problems.append(error)
    return {
        **report,
        "unreadable": facts.collect(boards)["unreadable"],
        "problems": list(map(describe, problems)),
    }


def _state(gpu: dict) -> str:
    if "error" in gpu:
        return "lost"
    return "busy" if survey.is_busy(gpu["uuid"]) else "idle"


def _check_cupy(distributions: list[str], gpus: list[dict]) -> dict:
    if len(distributions) > 1:
        message = f"Several CuPys are installed over each other: {', '.join(distributions)}."
        raise Failure("several-cupys", message, USE_SETUP)
    if not getattr(find_spec("cupy"), "origin", None):
        raise Failure("no-cupy", "No Python with CuPy was found.", USE_SETUP)
    idle = [gpu["uuid"] for gpu in gpus if gpu["state"] == "idle"]
    if not idle:
        return {}
    # A kernel cached on disk would hide a missing compiler.
    environment = {"CUDA_VISIBLE_DEVICES": idle[0], "CUPY_CACHE_IN_MEMORY": "1"}
    return child.call("doctor", "try_a_kernel", None, COMPILE_SECONDS, environment)


def try_a_kernel(_: object) -> dict:
    """In a child that sees one idle GPU. A CuPy that does not fit often imports, and fails only here."""
    from . import cuda_driver, replicate

    cuda_driver.devices()
    try:
        import cupy

        from . import launching

        launching.kernel("load.cu", "load")
        # CuPy's own kernels also need the runtime's headers.
        (cupy.zeros(1, "int32") + 1).get()
        return {"kernel_ran": True, **replicate.versions(cupy)}
    except Exception as error:
        cause = error.message if isinstance(error, Failure) else f"CuPy does not work: {error}"
        raise Failure("cupy-broken", " ".join(cause.split()), USE_SETUP) from None
