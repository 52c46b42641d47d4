"""A shell on a host reached by SSH."""

import secrets
import threading
import time
from contextlib import suppress

from fleet.errors import HostError
from fleet.records import Host
from fleet.transport.access import Access
from fleet.transport.ssh.connection import BROKEN, WINDOW_BYTES, lost
from fleet.transport.ssh.dial import dial
from fleet.transport.ssh.refusals import no_shell, refusal_in
from fleet.transport.ssh.settings import settings_for
from fleet.transport.ssh.trust import fingerprint

# Plain words, which tcsh and fish accept too, and a full path, for hosts whose PATH is broken.
COMMAND = "/bin/sh -s"
SHELL_SECONDS = 60
SEND_SECONDS = 60
MAX_GREETING_BYTES = 64 << 20
KEPT_GREETING_BYTES = 64 << 10


class _Arrival(threading.Event):
    """Shared by stdout and stderr, so that emptying one must not hide news on the other."""

    def clear(self) -> None:
        pass

    def rearm(self) -> None:
        super().clear()


class SshChannel:
    """Implements Channel. `host_key` is the fingerprint of the key that the host proved it holds."""

    def __init__(self, host: Host, access: Access, trust_key: bool = False) -> None:
        self._connection = dial(settings_for(host, access), access, trust_key)
        self.host_key: str | None = fingerprint(self._connection.host_key.asbytes())
        self._arrival = _Arrival()
        self._greeting: tuple[bytes, bytes] | None = None
        try:
            self._start_shell()
            self._greeting = self._await_shell()
        except BaseException:
            self.close()
            raise

    def _start_shell(self) -> None:
        self._connection.link.allow(SHELL_SECONDS)
        try:
            self._channel = self._connection.open_session()
            self._channel.settimeout(SEND_SECONDS)
            self._channel.in_buffer.set_event(self._arrival)
            self._channel.in_stderr_buffer.set_event(self._arrival)
            for setting in self._connection.settings.set_env:
                self._channel.set_environment_variable(*setting.split("=", 1))
            self._connection.execute(self._channel, COMMAND)
        except BROKEN:
            raise (lost(self._connection.link) if self._connection.is_lost() else no_shell(b"")) from None
        self._connection.link.allow(None)

    def _await_shell(self) -> tuple[bytes, bytes]:
        """See the shell answer before it is sent anything that matters, and return what else it printed."""
        token = secrets.token_hex(8).encode()
        answer = b"fleet-" + token + b"\n"
        with suppress(*BROKEN):
            # The quotes tell a shell's answer from a mere echo of its input.
            self._channel.sendall(b"echo fleet-'%s'\n" % token)
        deadline = time.monotonic() + SHELL_SECONDS
        output = errors = b""
        total = 0
        while (remaining := deadline - time.monotonic()) > 0 and total < MAX_GREETING_BYTES:
            received = self.receive(remaining)
            if received is None:
                raise no_shell(output + errors)
            total += len(received[0]) + len(received[1])
            output = output[-KEPT_GREETING_BYTES:] + received[0]
            errors = errors[-KEPT_GREETING_BYTES:] + received[1]
            if answer in output:
                return output.replace(answer, b""), errors
            if refusal := refusal_in(output + errors):
                raise refusal
        raise HostError(
            "ssh-shell-stuck",
            "No shell answered: a start-up file or a forced command hangs, floods or waits for input.",
            "Make `ssh HOST true` return promptly.",
        )

    def send(self, data: bytes) -> None:
        try:
            self._channel.sendall(data)
        except TimeoutError:
            raise HostError(
                "ssh-shell-stuck",
                f"The host took no input for {SEND_SECONDS} s.",
                "Check its load, then try again.",
            ) from None
        except BROKEN:
            # If only the shell has ended, `receive` still has what it printed about why.
            if self._connection.is_lost():
                raise lost(self._connection.link) from None

    def receive(self, timeout: float) -> tuple[bytes, bytes] | None:
        greeting, self._greeting = self._greeting, None
        if greeting and any(greeting):
            return greeting
        self._arrival.rearm()
        received = self._available()
        if received == (b"", b"") and self._arrival.wait(timeout):
            return self._available()
        return received

    def _available(self) -> tuple[bytes, bytes] | None:
        channel = self._channel
        finished, closed = channel.eof_received, channel.closed
        try:
            output = channel.recv(WINDOW_BYTES // 2) if channel.recv_ready() else b""
            errors = channel.recv_stderr(WINDOW_BYTES // 2) if channel.recv_stderr_ready() else b""
        except BROKEN:
            raise lost(self._connection.link) from None
        if output or errors or not (finished or closed):
            return output, errors
        # paramiko ends the input itself when the command is refused, but not when the connection is lost.
        if finished or channel.eof_sent:
            return None
        raise lost(self._connection.link)

    def close(self) -> None:
        """sshd closes the shell's standard input when the connection ends."""
        self._connection.close()
