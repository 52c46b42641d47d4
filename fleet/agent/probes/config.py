"""The host's configuration and its hash. Needs no GPU and nothing but Python."""

from __future__ import annotations

import json

from .. import facts

TABLE = "hosts"
NEEDS = "nothing"
OPTIONS: dict = {}
TIMEOUT = 60


def measure(options: dict, gpu: None) -> list[dict]:
    found = facts.collect()
    return [{**found, "numa": json.dumps(found["numa"], separators=(",", ":"))}]
