"""The inventory's commands that run on the controller: `reboot.local` and `reboot.resolve`."""

import os
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress

from fleet.records import Host

KEPT_BYTES = 4096


class Hook:
    """A running shell command. It has a session of its own, so Ctrl-C does not cut a restart in half."""

    def __init__(self, command: str, host: Host, folder: str, timeout: float) -> None:
        self.status: int | None = None
        self.output = self.errors = ""
        self.ended = threading.Event()
        variables = {"FLEET_HOST": host.name, "FLEET_ADDRESS": host.address or host.name}
        threading.Thread(target=self._run, args=(command, variables, folder, timeout), daemon=True).start()

    def _run(self, command: str, variables: dict[str, str], folder: str, timeout: float) -> None:
        try:
            # Files, not pipes: a server that the command leaves running would hold a pipe open.
            with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
                process = subprocess.Popen(
                    ["/bin/sh", "-c", command],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    cwd=folder,
                    env={**os.environ, **variables},
                    start_new_session=True,
                )
                try:
                    process.wait(timeout)
                except subprocess.TimeoutExpired:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                self.output, self.errors = _tail(output.fileno()), _tail(errors.fileno())
                self.status = process.wait()
        except OSError as error:
            self.status, self.errors = 127, str(error)
        finally:
            self.ended.set()


def _tail(descriptor: int) -> str:
    start = max(0, os.fstat(descriptor).st_size - KEPT_BYTES)
    return os.pread(descriptor, KEPT_BYTES, start).decode(errors="replace").strip()
