"""Public-key login.

paramiko's own signs with every key that it tries and cannot offer an agent's certificates. Like ssh, this
asks the server first, so a passphrase or a touch is needed only for a key that will be accepted.
"""

import queue
from functools import partial
from pathlib import Path

import paramiko
from paramiko import common

from fleet.errors import HostError
from fleet.transport.ssh.keys import Identity, Keyring
from fleet.transport.ssh.known_hosts import key_type

REPLIES = (
    common.MSG_SERVICE_ACCEPT,
    common.MSG_USERAUTH_PK_OK,
    common.MSG_USERAUTH_SUCCESS,
    common.MSG_USERAUTH_FAILURE,
)
ENDED = 0


class LockedKey(HostError):
    path: Path


class Login:
    """Takes the place of the transport's `auth_handler`. Its waits end with the link's deadline."""

    def __init__(self, transport: paramiko.Transport, user: str) -> None:
        self._transport = transport
        self._user = user
        self._replies: queue.SimpleQueue[tuple[int, paramiko.Message]] = queue.SimpleQueue()
        self._accepted = False
        self._methods: list[str] | None = None
        self._wants_more = False
        self._handler_table = {kind: partial(self._arrived, kind) for kind in REPLIES}
        self._handler_table[common.MSG_USERAUTH_BANNER] = partial(self._arrived, None)

    def _arrived(self, kind: int | None, message: paramiko.Message) -> None:
        if kind is not None and not self._accepted:
            self._replies.put((kind, message))

    def is_authenticated(self) -> bool:
        return self._accepted

    def abort(self) -> None:
        self._replies.put((ENDED, paramiko.Message()))

    def run(self, keyring: Keyring) -> None:
        """EOFError if the connection ends before the server has judged any key."""
        self._exchange(paramiko.Message().add_byte(common.cMSG_SERVICE_REQUEST).add_string("ssh-userauth"))
        try:
            for identity in keyring.identities:
                if self._methods is not None and "publickey" not in self._methods:
                    break
                if self._offer(identity):
                    return
            if self._exchange(self._request("none")) == common.MSG_USERAUTH_SUCCESS:
                return
        except EOFError:
            if self._methods is None:
                raise
            raise HostError(
                "ssh-too-many-keys",
                "The host hung up after refusing several keys.",
                "Name the right key with `identity_file`, or with IdentityFile and `IdentitiesOnly yes`.",
            ) from None
        raise self._refusal(keyring)

    def _offer(self, identity: Identity) -> bool:
        if identity.public is None:
            raise _locked(identity)
        algorithm = self._algorithm(key_type(identity.public))

        def request(signed: bool) -> paramiko.Message:
            assert identity.public
            return (
                self._request("publickey")
                .add_boolean(signed)
                .add_string(algorithm)
                .add_string(identity.public)
            )

        costly = identity.in_agent or identity.sign is None
        if costly and self._exchange(request(signed=False)) != common.MSG_USERAUTH_PK_OK:
            return False
        if identity.sign is None:
            raise _locked(identity)
        message = request(signed=True)
        signed = paramiko.Message().add_string(self._transport.session_id or b"").add_bytes(message.asbytes())
        signature = identity.sign(signed.asbytes(), algorithm)
        if signature is None:
            return False
        return self._exchange(message.add_string(signature)) == common.MSG_USERAUTH_SUCCESS

    def _algorithm(self, kind: str) -> str:
        accepted = self._transport.server_extensions.get("server-sig-algs", b"rsa-sha2-512")  # type: ignore[attr-defined]
        return kind.replace("ssh-rsa", "rsa-sha2-512" if b"rsa-sha2-512" in accepted else "rsa-sha2-256")

    def _request(self, method: str) -> paramiko.Message:
        message = paramiko.Message().add_byte(common.cMSG_USERAUTH_REQUEST)
        return message.add_string(self._user).add_string("ssh-connection").add_string(method)

    def _exchange(self, message: paramiko.Message) -> int:
        self._transport._send_user_message(message)  # type: ignore[attr-defined]
        kind, reply = self._replies.get() if self._transport.is_active() else (ENDED, message)
        if kind == ENDED:
            raise EOFError
        if kind == common.MSG_USERAUTH_FAILURE:
            self._methods = reply.get_binary().decode("ascii", "replace").split(",")
            self._wants_more |= reply.get_boolean()
        self._accepted = kind == common.MSG_USERAUTH_SUCCESS
        return kind

    def _refusal(self, keyring: Keyring) -> HostError:
        if self._wants_more or "publickey" not in (self._methods or []):
            return HostError(
                "ssh-needs-password",
                "The host wants a password or a second factor, and fleet logs in with keys only.",
                "Allow a login by key alone for this user, and install yours with ssh-copy-id.",
            )
        if keyring.unusable:
            return HostError(
                "ssh-key-unusable",
                f"The key {keyring.unusable[0]} is missing, unreadable, or usable only through an agent.",
                "Correct its path, or add it to your agent with ssh-add.",
            )
        tried = "accepted none of your keys" if keyring.identities else "needs a key, and none was found"
        return HostError(
            "ssh-login-refused",
            f"The host {tried} for the user {self._user}.",
            "Check the user, and name the key with `identity_file` or IdentityFile, or add it to your agent.",
        )


def _locked(identity: Identity) -> LockedKey:
    assert identity.path
    error = LockedKey(
        "ssh-key-locked",
        f"The key {identity.path} needs its passphrase.",
        "Add it to your agent with ssh-add, run in a terminal to be asked, or set SSH_ASKPASS.",
    )
    error.path = identity.path
    return error
