"""Tells apart the controllers that each call themselves `local` in one dataset."""

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from fleet.agent.boot import system_text
from fleet.campaign.progress.journal import saving_state
from fleet.locations import state_folder


def machine_id() -> str:
    """A random id from the state folder, mixed with what differs where that folder is cloned or shared."""
    with saving_state(Path("$XDG_STATE_HOME")):
        path = state_folder() / "machine"
        if not path.exists():
            # A link is whole, and of two first runs at once only one makes it.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(secrets.token_hex(16))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        own = path.read_text()
    marks = [
        own,
        os.uname().nodename,
        *map(system_text, ("/etc/machine-id", "/sys/class/dmi/id/product_uuid")),
    ]
    return hashlib.sha256("\n".join(marks).encode()).hexdigest()[:16]
