"""The fingerprint of a die."""

from __future__ import annotations

from typing import Any

from .. import protocols
from ..limits import require

TABLE = "fingerprints"
NEEDS = "cupy"
OPTIONS = {"protocol": "tuned", "epochs": 1, "move_allocations": True}
CHOICES = {"protocol": ["tuned", "published", "both"]}


def measure(options: dict, gpu: Any) -> list[dict]:
    require(options, epochs=(1, protocols.MOST_EPOCHS))
    return protocols.measure(gpu, options["protocol"], options["epochs"])
