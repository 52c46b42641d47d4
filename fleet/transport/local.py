"""The controller's own machine as a transport."""

import contextlib
import os
import selectors
import signal
import subprocess
import time

from fleet.errors import HostError
from fleet.transport.channel import SHELL

SEND_SECONDS = 30
_CHUNK = 1 << 16


class LocalChannel:
    def __init__(self, env: dict[str, str] | None = None) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            SHELL, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env=env, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._pipes = (self._process.stdin, self._process.stdout, self._process.stderr)
        os.set_blocking(self._pipes[0].fileno(), False)
        self._output = selectors.PollSelector()
        for stream, pipe_end in enumerate(self._pipes[1:]):
            self._output.register(pipe_end, selectors.EVENT_READ, stream)

    def send(self, data: bytes) -> None:
        deadline = time.monotonic() + SEND_SECONDS
        left = memoryview(data)
        # If the shell has gone, its last output says why.
        with selectors.PollSelector() as room, contextlib.suppress(BrokenPipeError):
            room.register(self._pipes[0], selectors.EVENT_WRITE)
            while left:
                if not room.select(deadline - time.monotonic()):
                    raise HostError("timeout", "The agent stopped reading its input.", "Run `fleet doctor`.")
                left = left[os.write(self._pipes[0].fileno(), left) :]

    def receive(self, timeout: float) -> tuple[bytes, bytes] | None:
        if not self._output.get_map():
            return None
        output = [b"", b""]
        for key, _ in self._output.select(timeout):
            output[key.data] = os.read(key.fd, _CHUNK)
            if not output[key.data]:
                self._output.unregister(key.fileobj)
        return output[0], output[1]

    def close(self) -> None:
        for pipe_end in self._pipes:
            pipe_end.close()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
