"""Runs the probe that a request names: a built-in one, or the user's own, whose source it carries."""

from __future__ import annotations

import json
import sys
import types
from importlib import import_module
from typing import Any


def is_bare(request: dict) -> bool:
    """Whether the probe is known to need only the standard library and the driver."""
    return request["needs"] == "driver" and request["source"] is None


def load_probe(request: dict) -> Any:
    if request["source"] is None:
        return import_module(".probes." + request["probe"].replace("-", "_"), __package__)
    if sys.flags.no_site:
        # The agent starts sooner without the installed packages, which only a user's probe may want.
        import_module("site").main()
    module = sys.modules["fleet_user_probe"] = types.ModuleType("fleet_user_probe")
    exec(compile(request["source"], request["probe"] + ".py", "exec", dont_inherit=True), vars(module))
    return module


def measured_rows(request: dict, gpu: object) -> list[dict]:
    rows = list(load_probe(request).measure(request["options"], gpu))
    if request["source"] is None:
        return rows
    return [
        {"probe": request["probe"], "data": json.dumps(row, default=lambda array: array.tolist())}
        for row in rows
    ]
