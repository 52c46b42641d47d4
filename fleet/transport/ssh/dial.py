"""Gets from settings to a logged-in connection: directly, by a proxy command or through shared jump hosts."""

import copy
import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from weakref import WeakValueDictionary

import paramiko

from fleet.errors import HostError
from fleet.transport.access import Access
from fleet.transport.ssh.connection import BROKEN, Connection, Dropped
from fleet.transport.ssh.known_hosts import key_type
from fleet.transport.ssh.link import Link, ProxyLink, direct_link, timed_out
from fleet.transport.ssh.settings import Settings
from fleet.transport.ssh.trust import Trust

# sshd starts dropping connections when ten await authentication.
HANDSHAKES_PER_ENDPOINT = 8
LONGEST_PAUSE_SECONDS = 2.0
PROXY_ATTEMPTS = 4
JUMP_IDLE_SECONDS = 5.0

_lock = threading.Lock()
_gates: WeakValueDictionary[tuple, threading.Semaphore] = WeakValueDictionary()
_jumps: dict[tuple[Settings, Access], "_Jump"] = {}


def dial(settings: Settings, access: Access, trust_key: bool = False) -> Connection:
    """Connect, check the host's key and log in. A crowded server is tried again until ConnectTimeout."""
    deadline = time.monotonic() + settings.connect_timeout
    attempt = 0
    while True:
        attempt += 1
        try:
            with _gate(settings):
                return _attempt(settings, access, trust_key)
        except Dropped as error:
            proxy_failed = error.code == "ssh-proxy-failed" and attempt >= PROXY_ATTEMPTS
            if proxy_failed or (attempt > 1 and time.monotonic() > deadline):
                raise
        except OSError as error:
            raise HostError(
                "controller-limit",
                f"The controller could not open another connection: {error.strerror}.",
                "Raise its limits on open files and processes (ulimit -n, ulimit -u).",
            ) from None
        time.sleep(random.uniform(0, min(0.1 * attempt**2, LONGEST_PAUSE_SECONDS)))


def _gate(settings: Settings) -> threading.Semaphore:
    endpoint: tuple = (settings.jump, settings.hostname, settings.port)
    if settings.proxy_command:
        # The command usually logs in to one gateway, whichever host it is asked for.
        endpoint = tuple(settings.proxy_command.split()[:1])
    with _lock:
        return _gates.setdefault(endpoint, threading.Semaphore(HANDSHAKES_PER_ENDPOINT))


def _attempt(
    settings: Settings, access: Access, trust_key: bool, key_types: Sequence[str] = ()
) -> Connection:
    trust = Trust(settings, access)
    connection = Connection(_link(settings, access), settings, key_types or trust.likely_types())
    with _closed_on_failure(connection):
        key, certificate = connection.exchange_keys()
        # A hashed line may hold another of the host's keys, which is then the one to ask for.
        recorded = [] if key_types or certificate or trust.holds(key) else trust.recorded_types()
        if recorded and key_type(key) not in recorded:
            connection.close()
            return _attempt(settings, access, trust_key, recorded)
        trust.check(key, certificate, trust_key)
        connection.log_in(access)
    return connection


@contextmanager
def _closed_on_failure(connection: Connection) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        connection.close()
        link = connection.link
        if isinstance(error, Dropped) and isinstance(link, ProxyLink) and link.exit_status() > 0:
            raise Dropped(
                "ssh-proxy-failed",
                f"The ProxyCommand ended with status {link.exit_status()}.",
                "Run `ssh -v HOST` to see what it prints. It cannot ask questions here.",
            ) from None
        raise


def _link(settings: Settings, access: Access) -> Link:
    if settings.jump:
        return _link_through(settings.jump, settings, access)
    if settings.proxy_command:
        return ProxyLink(settings.proxy_command, access)
    return direct_link(settings)


class _Jump:
    """One connection to a jump host, shared by this process and closed once it has been idle a while."""

    def __init__(self, key: tuple[Settings, Access]) -> None:
        self.key = key
        self.connection: Future[Connection] = Future()
        self.users = 0
        self._idle: threading.Timer | None = None

    @classmethod
    def acquire(cls, settings: Settings, access: Access) -> "_Jump":
        with _lock:
            jump = _jumps.get((settings, access))
            fresh = jump is None or jump._has_ended()
            if jump is None or fresh:
                jump = _jumps[settings, access] = cls((settings, access))
            jump.users += 1
            if jump._idle:
                jump._idle.cancel()
        if fresh:
            # Those who wait share a failure too, instead of each timing out in turn.
            try:
                jump.connection.set_result(dial(settings, access))
            except BaseException as error:
                jump.connection.set_exception(error)
        return jump

    def _has_ended(self) -> bool:
        outcome = self.connection
        return outcome.done() and (outcome.exception() is not None or outcome.result().is_lost())

    def release(self) -> None:
        with _lock:
            self.users -= 1
            if not self.users:
                self._idle = threading.Timer(JUMP_IDLE_SECONDS, self._close_if_idle)
                self._idle.daemon = True
                self._idle.start()

    def _close_if_idle(self) -> None:
        with _lock:
            if self.users:
                return
            if _jumps.get(self.key) is self:
                del _jumps[self.key]
        if self.connection.exception() is None:
            self.connection.result().close()


def _link_through(via: Settings, settings: Settings, access: Access) -> Link:
    jump = _Jump.acquire(via, access)
    try:
        return Link(_forward(jump, settings), jump.release)
    except BaseException:
        jump.release()
        raise


def _forward(jump: _Jump, settings: Settings) -> paramiko.Channel:
    name = jump.key[0].alias
    try:
        connection = jump.connection.result()
    except HostError as shared:
        error = copy.copy(shared)
        if not error.message.startswith("At the jump host"):
            error.message = f"At the jump host {name}: {error.message}"
            error.args = (error.code, error.message, error.hint)
        raise error from None
    started = time.monotonic()
    try:
        target = (settings.hostname, settings.port)
        return connection.open_channel(
            "direct-tcpip", target, ("127.0.0.1", 0), timeout=settings.connect_timeout
        )
    except BROKEN:
        if connection.is_lost():
            raise Dropped(
                "ssh-connection-lost",
                f"The connection to the jump host {name} was lost.",
                "Check it, then try again.",
            ) from None
        if time.monotonic() - started >= settings.connect_timeout:
            raise timed_out(settings) from None
        raise HostError(
            "ssh-jump-failed",
            f"The jump host {name} could not connect to the host.",
            "Check the host's address and port as seen from there, and that it allows TCP forwarding.",
        ) from None
