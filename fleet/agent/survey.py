"""Finds the host's GPUs, and those among them that this login may use."""

from __future__ import annotations

import os
import threading
import time

from . import nvml
from .failure import Failure

QUERY_SECONDS = 20
BUSY_PERCENT = 10
# NVML averages utilisation over up to a second, so our own last probe lingers in it.
SETTLE_SECONDS = 2.5


def boards() -> list[dict]:
    """Every physical GPU. Each is queried alone, so that one that is lost or hangs hides no other."""
    found: list[dict] = [{"uuid": None} for _ in range(nvml.count())]

    def query(index: int) -> None:
        device = nvml.Device.at(index)
        found[index] = {**device.identity(), "slices": [part.identity() for part in device.slices()]}

    threads = [threading.Thread(target=query, args=(index,), daemon=True) for index in range(len(found))]
    deadline = time.monotonic() + QUERY_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return list(found)


def survey() -> dict:
    """The usable GPUs, with MIG slices in place of their parent. A lost one has an `error` and no UUID."""
    physical = boards()
    gpus = []
    for index, board in enumerate(physical):
        if not board["uuid"]:
            gpus.append({"uuid": f"index-{index}", "model": None, "error": "NVML cannot reach this GPU."})
        for part in board.get("slices") or ([board] if board["uuid"] else []):
            parent = None if part is board else board["uuid"]
            gpus.append({"uuid": part["uuid"], "model": part["model"] or "unknown", "mig_parent": parent})
    return {"gpus": _visible(gpus), "boards": physical, "driver": nvml.driver(), "cuda": nvml.cuda()}


def _visible(gpus: list[dict]) -> list[dict]:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return gpus
    entries = [entry.strip() for entry in setting.split(",")]
    if entries[0].isdigit() or entries[0].startswith("MIG-GPU-"):
        from . import child

        # Only CUDA knows what its own numbers mean.
        seen = {device["uuid"] for device in child.call("cuda_driver", "devices", None, QUERY_SECONDS)}
        return [gpu for gpu in gpus if gpu["uuid"][4:] in seen]
    chosen: list[dict] = []
    for entry in entries:
        matches = [gpu for gpu in gpus if (gpu["uuid"].lower()).startswith(entry.lower())]
        matches = matches or [gpu for gpu in gpus if (gpu.get("mig_parent") or "").startswith(entry)][:1]
        # As in CUDA, the first entry that names no single GPU ends the list.
        if not entry.startswith(("GPU-", "MIG-")) or len(matches) != 1:
            break
        chosen += [gpu for gpu in matches if gpu not in chosen]
    return chosen


def usable_gpus() -> dict:
    found = survey()
    if not found["gpus"]:
        raise Failure("no-gpu", "No GPU is visible.", "Check nvidia-smi and CUDA_VISIBLE_DEVICES there.")
    return found


def is_busy(uuid: str, *, just_used: bool = False) -> bool:
    """Whether someone's work is on the GPU. Utilisation also shows work in other containers."""
    device = nvml.Device.named(uuid)
    deadline = time.monotonic() + SETTLE_SECONDS
    while device.processes() or (not just_used and (device.utilisation() or 0) >= BUSY_PERCENT):
        if time.monotonic() > deadline:
            return True
        time.sleep(0.05)
    return False
