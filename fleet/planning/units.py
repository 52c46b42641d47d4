"""A unit is one replicate of one step on one GPU of one host: what is stored exactly once."""

import hashlib
import json


def unit_id(host: str, step: int, gpu: str | None, replicate: int) -> str:
    """The same in every attempt at the unit, and unique within a run. `host` is the inventory name."""
    return hashlib.sha256(json.dumps([host, step, gpu, replicate]).encode()).hexdigest()[:16]
