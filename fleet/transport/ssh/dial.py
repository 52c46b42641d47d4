"""Gets from settings to a shell, by either route, under one policy for host keys and crowded servers."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from fleet.transport.channel import Channel
from fleet.transport.command import out_of_resources
from fleet.transport.ssh import masters
from fleet.transport.ssh.faults import LoginError
from fleet.transport.ssh.known_hosts import fingerprint
from fleet.transport.ssh.openssh import OpenSshChannel
from fleet.transport.ssh.query import path_option
from fleet.transport.ssh.settings import Settings, no_client

# sshd starts dropping connections when ten await authentication.
LOGINS_PER_SERVER = 8
LONGEST_PAUSE_SECONDS = 2.0
PROXY_ATTEMPTS = 4
UNKNOWN, CHANGED = "ssh-host-key-unknown", "ssh-host-key-changed"
# ssh may get further than paramiko did, and otherwise has the server's own words.
_HANDED_OVER = ("ssh-login-refused", "ssh-no-common-algorithm")
_NO_KEY_FITS = ("ssh-login-refused", "ssh-needs-password", "ssh-key-locked", "ssh-key-unusable")

T = TypeVar("T")
_lock = threading.Lock()
_gates: WeakValueDictionary[tuple, threading.Semaphore] = WeakValueDictionary()


def dial(settings: Settings, any_key: bool = False, old_key: str | None = None) -> Channel:
    """`any_key` accepts a changed or unknown key, and `old_key` that one where none is known yet."""
    return _trusting(settings, partial(_channel, settings), any_key, old_key)


def _trusting(
    settings: Settings, log_in: Callable[[], T], any_key: bool = False, old_key: str | None = None
) -> T:
    try:
        return log_in()
    except LoginError as error:
        hopeful = {UNKNOWN: any_key or old_key or settings.accepts_new, CHANGED: any_key}
        if error.hop is not settings or not hopeful.get(error.code):
            raise
        key = key_shown(error)
        if not (any_key or settings.accepts_new or fingerprint(key) == old_key):
            raise
        settings.record(key)
    return log_in()


def dial_from(relay: Sequence[str], settings: Settings) -> Channel:
    """With the `ssh` of the machine to which `relay` leads."""
    return _patiently(settings, lambda: OpenSshChannel(settings, masters.way_in(settings, None), relay))


def key_shown(error: LoginError) -> bytes:
    if isinstance(error.key, bytes):
        return error.key
    return _patiently(error.hop, lambda: masters.offered_key(error.hop, way_in(error.hop)))


def way_in(settings: Settings) -> list[str]:
    return masters.way_in(settings, _master_of(settings.jump) if settings.jump else None)


def _channel(settings: Settings) -> Channel:
    reason = settings.needs_client()
    if reason and not settings.has_client:
        raise no_client(reason)
    if not (reason or masters.is_shared(settings) or unlocked_keys(settings)):
        from fleet.transport.ssh.direct import DirectChannel

        try:
            return _patiently(settings, partial(DirectChannel, settings))
        except LoginError as error:
            if error.code not in _HANDED_OVER or not settings.has_client:
                raise
    if way := masters.way_to_open_master(settings):
        return OpenSshChannel(settings, way)
    return _logged_in(settings, partial(OpenSshChannel, settings))


def _master_of(jump: Settings) -> Path:
    log_in = partial(_logged_in, jump, partial(masters.master_of, jump))
    try:
        return masters.open_master(jump) or _trusting(jump, log_in)
    except LoginError as error:
        if error.hop is jump:
            error.message = f"At the jump host {jump.destination.alias}: {error.message}"
            error.args = (error.code, error.message, error.hint)
        raise


def unlocked_keys(settings: Settings) -> list[str]:
    agent = settings.access.unlocked_keys
    return [path_option("IdentityAgent", agent)] if agent and agent.exists() else []


def _logged_in(settings: Settings, log_in: Callable[[list[str]], T]) -> T:
    """ssh speaks to one agent: first the run's, if a key has been unlocked, then the user's."""
    if agent := unlocked_keys(settings):
        try:
            return _patiently(settings, lambda: log_in(agent + way_in(settings)))
        except LoginError as error:
            if error.code not in _NO_KEY_FITS or error.hop is not settings:
                raise
            if error.code == "ssh-needs-password" and "SSH_AUTH_SOCK" not in settings.access.environment():
                raise
    return _patiently(settings, lambda: log_in(way_in(settings)))


def _patiently(settings: Settings, attempt: Callable[[], T]) -> T:
    """A crowded server is tried again until ConnectTimeout."""
    deadline = time.monotonic() + settings.connect_seconds
    count = 0
    while True:
        count += 1
        try:
            with _gate(settings):
                return attempt()
        except LoginError as error:
            again = error.code == "ssh-dropped" or (
                error.code == "ssh-proxy-failed" and count < PROXY_ATTEMPTS
            )
            if not again or error.hop is not settings or (count > 1 and time.monotonic() > deadline):
                raise
        except OSError as error:
            raise out_of_resources(error) from None
        time.sleep(random.uniform(0, min(0.1 * count**2, LONGEST_PAUSE_SECONDS)))


def _gate(settings: Settings) -> threading.Semaphore:
    where = settings.destination
    server: tuple = (settings.get("proxyjump"), settings.get("hostname", where.alias), settings.get("port"))
    if proxy := settings.get("proxycommand"):
        # The command usually logs in to one gateway, whichever host it is asked for.
        server = tuple(proxy.split()[:1])
    elif not settings.options:
        server = (where.jump,) if where.jump else (where.alias, where.port)
    with _lock:
        return _gates.setdefault(server, threading.Semaphore(LOGINS_PER_SERVER))
