"""One SSH connection: paramiko's transport, held to the user's algorithms and to a bounded buffer."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import paramiko
from paramiko import common
from paramiko.kex_curve25519 import KexCurve25519
from paramiko.packet import Packetizer

from fleet.errors import HostError
from fleet.transport.access import Access
from fleet.transport.ssh.keys import Keyring
from fleet.transport.ssh.link import CHECK_ADDRESS, Link, timed_out
from fleet.transport.ssh.login import Login
from fleet.transport.ssh.settings import Settings
from fleet.transport.ssh.trust import CERTIFICATE_SUFFIX

LOGIN_SECONDS = 90
WINDOW_BYTES = 1 << 20
# GCM takes one call for each packet, where CTR with a MAC takes several.
FASTEST_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com")
# Everything paramiko raises when a connection has failed under it.
BROKEN = (EOFError, OSError, paramiko.SSHException)

_log = logging.getLogger("fleet.paramiko")
_log.propagate = False
_log.setLevel(logging.CRITICAL + 1)


class Dropped(HostError):
    """Closed before the key exchange ended, as sshd does once too many await authentication."""


def lost(link: Link) -> HostError:
    cause = "The host stopped answering" if link.timed_out else "The connection was lost"
    return HostError("ssh-connection-lost", f"{cause}.", "Check the host and the network, then try again.")


class _UntimedPacketizer(Packetizer):
    def start_handshake(self, timeout: float) -> None:
        """The link has a deadline already, which saves a timer thread for each connection."""


def _within_window(feed: Callable[[Any, paramiko.Message], None]) -> Callable[[Any, paramiko.Message], None]:
    """paramiko buffers whatever arrives, even from a server that ignores flow control."""

    def checked(channel: Any, message: paramiko.Message) -> None:
        if len(channel.in_buffer) + len(channel.in_stderr_buffer) > 2 * WINDOW_BYTES:
            raise EOFError
        feed(channel, message)

    return checked


# The stubs leave out the private tables that are the only way to set these.
_Transport: Any = paramiko.Transport
_HANDLERS = _Transport._channel_handler_table


class Connection(_Transport):
    _kex_info: ClassVar = {**_Transport._kex_info, "curve25519-sha256": KexCurve25519}
    _channel_handler_table: ClassVar = {
        **_HANDLERS,
        common.MSG_CHANNEL_DATA: _within_window(_HANDLERS[common.MSG_CHANNEL_DATA]),
        common.MSG_CHANNEL_EXTENDED_DATA: _within_window(_HANDLERS[common.MSG_CHANNEL_EXTENDED_DATA]),
        # paramiko would confirm at once, perhaps ahead of data that another thread is sending, and sshd
        # ends the whole connection over data on a closed channel. The channel's owner closes it instead.
        common.MSG_CHANNEL_CLOSE: _HANDLERS[common.MSG_CHANNEL_EOF],
    }

    def __init__(self, link: Link, settings: Settings, key_types: Sequence[str]) -> None:
        super().__init__(link, default_window_size=WINDOW_BYTES, packetizer_class=_UntimedPacketizer)
        self.set_log_channel(_log.name)
        self.link = link
        self.settings = settings
        self._preferred_kex = self._allowed(
            "kexalgorithms", ("curve25519-sha256", *_Transport._preferred_kex)
        )
        self._preferred_ciphers = self._allowed("ciphers", FASTEST_CIPHERS + _Transport._preferred_ciphers)
        self._preferred_macs = self._allowed("macs", _Transport._preferred_macs)
        self._key_algorithms = sorted(
            self._allowed("hostkeyalgorithms", super().preferred_keys),
            key=lambda name: _rank(name, key_types),
        )

    def _allowed(self, option: str, supported: Sequence[str]) -> tuple[str, ...]:
        configured = dict(self.settings.algorithms).get(option)
        return tuple(
            name for name in dict.fromkeys(supported) if not configured or name in configured.split(",")
        )

    @property
    def preferred_keys(self) -> list[str]:
        return self._key_algorithms

    def is_lost(self) -> bool:
        """A write can fail well before paramiko's own thread notices that the connection has ended."""
        return self.link.failed or not self.is_active()

    def exchange_keys(self) -> tuple[bytes, bytes | None]:
        """The key that the server proved it holds, and its certificate if it showed one."""
        self.link.allow(self.settings.connect_timeout)
        finished = threading.Event()
        self.start_client(finished)
        finished.wait()
        if not self.initial_kex_done:
            raise self._handshake_fault()
        certificate = self.host_key.public_blob
        return self.host_key.asbytes(), certificate.key_blob if certificate else None

    def _handshake_fault(self) -> HostError:
        if isinstance(self.get_exception(), paramiko.ssh_exception.IncompatiblePeer):
            return HostError(
                "ssh-no-common-algorithm",
                "The host offers no key exchange, cipher or key type that fleet and your settings allow.",
                "Enable curve25519-sha256, an AES cipher and an Ed25519, ECDSA or RSA host key there.",
            )
        if self.link.timed_out:
            return timed_out(self.settings)
        # A crowded sshd writes one short line before it hangs up.
        if not self.remote_version and self.link.received > len(b"Exceeded MaxStartups\r\n") + 2:
            return HostError("ssh-not-ssh", "What listens on the port is not an SSH server.", CHECK_ADDRESS)
        return Dropped(
            "ssh-dropped",
            "The host kept closing the connection before the login.",
            "It may be starting up, overloaded (MaxStartups) or blocking this machine; try again later.",
        )

    def log_in(self, access: Access) -> None:
        self.link.allow(LOGIN_SECONDS)
        self.auth_handler = login = Login(self, self.settings.user)
        keyring = Keyring(self.settings, access)
        try:
            login.run(keyring)
        except BROKEN:
            raise lost(self.link) from None
        finally:
            keyring.close()
        self.link.keep_alive(self._ping, self.settings.keepalive_interval, self.settings.keepalive_count)

    def execute(self, channel: paramiko.Channel, command: str) -> None:
        """A refusal closes the channel. `exec_command` would wait a round trip for it, with no deadline."""
        request = paramiko.Message().add_byte(common.cMSG_CHANNEL_REQUEST).add_int(channel.remote_chanid)
        self._send_user_message(request.add_string("exec").add_boolean(True).add_string(command))

    def _parse_debug(self, message: paramiko.Message) -> None:
        """sshd sends these at each login, and paramiko would escape them byte by byte for a silent log."""

    def _ping(self) -> None:
        # paramiko's own keepalive wants no reply, so it never notices a peer that is gone.
        request = paramiko.Message().add_byte(common.cMSG_GLOBAL_REQUEST)
        self._send_user_message(request.add_string("keepalive@openssh.com").add_boolean(True))

    def close(self) -> None:
        """Closing the link ends paramiko's thread, which wakes everything that waits on it."""
        self.link.close()


def _rank(algorithm: str, wanted: Sequence[str]) -> int:
    if algorithm.endswith(CERTIFICATE_SUFFIX):
        return 0 if CERTIFICATE_SUFFIX in wanted else 3
    return 1 if ("ssh-rsa" if algorithm.startswith("rsa-") else algorithm) in wanted else 2
