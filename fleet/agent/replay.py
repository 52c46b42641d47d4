"""Plays a recording in place of a host's GPUs. The controller labels every such row as replayed.

A recording is JSON: {"gpus": [{"uuid", "model", "steps": {step number: [each replicate's rows]}}]}.
The steps may also hold "*", which serves any step that has no entry of its own.
"""

from __future__ import annotations

import json

from .failure import Failure


def gpus(request: dict) -> list[dict]:
    try:
        with open(request["replay"], encoding="utf-8") as file:
            return json.load(file)["gpus"]
    except (OSError, ValueError, KeyError) as error:
        raise Failure("bad-recording", f"The recording cannot be read: {error}", "Check `replay`.") from None


def rows(request: dict, gpu: dict, replicate: int) -> list[dict]:
    takes = gpu["steps"].get(str(request["index"])) or gpu["steps"].get("*", [])
    if replicate >= len(takes):
        raise Failure(
            "bad-recording", f"The recording has only {len(takes)} replicates.", "Lower --replicates."
        )
    return takes[replicate]
