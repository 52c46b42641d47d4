"""Starts the host's restart command, detached, so that it needs neither this process nor the connection."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile

from .boot import boot

# Long enough to catch a command that fails at once, such as a sudo that wants a password.
WATCH_SECONDS = 2
KEPT_BYTES = 500


def answer(options: dict) -> dict:
    if boot() != options["boot"]:
        return {
            "status": 1,
            "output": "Not run: another machine, or another boot, now answers at this address.",
        }
    # In memory if this Python can, since a pod may have no folder to write in.
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("restart"), "w+b") if in_memory else tempfile.TemporaryFile() as output:
        command = subprocess.Popen(
            ["/bin/sh", "-c", options["command"]],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            command.wait(WATCH_SECONDS)
        output.seek(0)
        return {"status": command.returncode, "output": output.read(KEPT_BYTES).decode(errors="replace")}
