"""Where fleet keeps things on the controller."""

import os
from pathlib import Path

DEFAULT_DATASET = "fleet-data"
SHIPPED = Path(__file__).parent / "data"


def state_folder(*parts: str) -> Path:
    """A private folder for what must never enter a dataset: plans, schedules, consent and keys."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "fleet"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = home.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
