"""Says whether a restarted host can be measured yet."""

from __future__ import annotations

from . import child, survey
from .failure import Failure


def answer(options: dict) -> dict:
    if options.get("cuda"):
        gpus = [gpu for gpu in survey.usable_gpus()["gpus"] if "error" not in gpu]
        if not gpus:
            raise Failure("no-gpu", "NVML reaches none of the GPUs.", "Check nvidia-smi there.")
        child.call("cuda", "devices", None, survey.QUERY_SECONDS, {"CUDA_VISIBLE_DEVICES": gpus[0]["uuid"]})
    return {"in_use": survey.in_use()} if options.get("in_use") else {}
