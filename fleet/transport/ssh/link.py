"""The byte stream under an SSH connection, where every deadline and size limit is enforced.

Several of paramiko's waits have no timeout, but all of them end when its socket fails. So the socket is
what fails: when a deadline passes, when the peer has gone silent, or when it sends more than SSH allows.
"""

import errno
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import paramiko

from fleet.errors import HostError
from fleet.transport.access import Access
from fleet.transport.ssh.settings import Settings

MAX_PACKET_BYTES = 260 << 10
MAX_LOGIN_BYTES = 256 << 10
READ_BYTES = 64 << 10
CHECK_ADDRESS = "Check that the host is up, and its address and port: a restarted pod often gets new ones."


class Link:
    """What paramiko takes for a socket. `release` frees whatever carries the stream."""

    def __init__(self, stream: socket.socket | paramiko.Channel, release: Callable[[], None]) -> None:
        self._stream = stream
        self._release = [release]
        # Nothing may be sent on a jump host's channel after its close.
        self._sending = threading.Lock()
        self._buffer = b""
        self._position = 0
        self._deadline: float | None = None
        self._ping: Callable[[], None] | None = None
        self._interval = 0.0
        self._allowed_misses = 0
        self._closed = False
        self.received = 0
        self.timed_out = False
        self.failed = False

    def allow(self, seconds: float | None) -> None:
        """Fail in so many seconds; None lifts the deadline."""
        self._deadline = None if seconds is None else time.monotonic() + seconds

    def keep_alive(self, ping: Callable[[], None], interval: float, allowed_misses: int) -> None:
        """Once logged in: ping a silent peer, and fail when it stays silent."""
        self._ping, self._interval, self._allowed_misses = ping, interval, allowed_misses
        self.allow(None)

    def settimeout(self, _seconds: float) -> None:
        """paramiko would poll ten times a second. Closing wakes its reader instead."""

    def recv(self, size: int) -> bytes:
        if size > MAX_PACKET_BYTES or (self._ping is None and self.received > MAX_LOGIN_BYTES):
            raise EOFError
        if self._position == len(self._buffer):
            self._buffer, self._position = self._read(), 0
            self.received += len(self._buffer)
            self.failed |= not self._buffer
        data = self._buffer[self._position : self._position + size]
        self._position += len(data)
        return data

    def _read(self) -> bytes:
        misses = 0
        while not self._closed:
            try:
                self._stream.settimeout(self._patience())
                return self._stream.recv(READ_BYTES)
            except TimeoutError:
                if self._ping:
                    misses += 1
                    self._fail_if(misses > self._allowed_misses)
                    self._ping()
            except OSError:
                break
        self.failed = True
        raise EOFError

    def _patience(self) -> float:
        remaining = self._interval if self._deadline is None else self._deadline - time.monotonic()
        self._fail_if(remaining <= 0)
        return min(remaining, self._interval or remaining)

    def _fail_if(self, late: bool) -> None:
        if late:
            self.timed_out = self.failed = True
            raise EOFError

    def send(self, data: bytes) -> int:
        for _ in range(self._allowed_misses + 1):
            try:
                with suppress(TimeoutError), self._sending:
                    self._stream.settimeout(self._patience())
                    return self._stream.send(data)
            except (OSError, EOFError):
                self.failed = True
                raise
        self.timed_out = self.failed = True
        raise EOFError

    def close(self) -> None:
        self._closed = True
        with suppress(OSError, EOFError, paramiko.SSHException):
            if isinstance(self._stream, socket.socket):
                self._stream.shutdown(socket.SHUT_RDWR)
            else:
                with self._sending:
                    self._stream.close()
        # Both the reader and the owner close the link; only one of them gets the callback.
        with suppress(IndexError):
            self._release.pop()()


def timed_out(settings: Settings) -> HostError:
    return HostError(
        "ssh-timeout", f"The host did not answer within {settings.connect_timeout:g} s.", CHECK_ADDRESS
    )


def direct_link(settings: Settings) -> Link:
    try:
        addresses = socket.getaddrinfo(settings.hostname, settings.port, settings.family, socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise HostError(
            "ssh-unknown-name",
            "The host's name does not resolve to an address.",
            "Check its spelling, or give it an `address` in the inventory or a HostName for ssh.",
        ) from None
    failure = OSError()
    for family, kind, protocol, _, address in addresses:
        try:
            return _connected(socket.socket(family, kind, protocol), address, settings.connect_timeout)
        except OSError as error:
            failure = error
    if isinstance(failure, TimeoutError):
        raise timed_out(settings)
    if failure.errno == errno.ECONNREFUSED:
        raise HostError(
            "ssh-refused", "The connection was refused: nothing listens on the SSH port.", CHECK_ADDRESS
        )
    raise HostError("ssh-unreachable", f"The host cannot be reached: {failure.strerror}.", CHECK_ADDRESS)


def _connected(stream: socket.socket, address: tuple, timeout: float) -> Link:
    try:
        stream.settimeout(timeout)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.connect(address)
    except OSError:
        stream.close()
        raise
    return Link(stream, stream.close)


class ProxyLink(Link):
    """A ProxyCommand. What it prints is dropped: such commands handle tokens."""

    def __init__(self, command: str, access: Access) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", command],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env=access.environment(),
                start_new_session=True,
            )
        self._socket = ours
        super().__init__(ours, self._end)

    def _end(self) -> None:
        self._socket.close()
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def exit_status(self) -> int:
        """After `close`: how the command ended, negative if it had to be killed."""
        return self._process.wait()
