"""The fingerprint of a die."""

from __future__ import annotations

from typing import Any

from .. import fingerprint
from ..limits import require

TABLE = "fingerprints"
NEEDS = "driver"
OPTIONS = {"protocol": "tuned", "channels": "all", "epochs": 1, "move_allocations": True}
CHOICES = {"protocol": ["tuned", "published", "both"], "channels": ["all", "verdict"]}


def measure(options: dict, gpu: Any) -> list[dict]:
    require(options, epochs=(1, fingerprint.MOST_EPOCHS))
    verdict = options.get("channels") == "verdict"
    return fingerprint.measure(gpu, options["protocol"], options["epochs"], verdict)
