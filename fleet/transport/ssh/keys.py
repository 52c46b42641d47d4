"""The user's keys: files, read once for each process, and ssh-agents."""

import base64
import hashlib
import io
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.agent import ALGORITHM_FLAG_MAP

from fleet.transport.access import Access
from fleet.transport.ssh.settings import Settings
from fleet.transport.ssh.trust import read_certificate, wire_form

# Long enough to touch a hardware key or to confirm in the agent's dialog.
AGENT_SECONDS = 60
AGENT_LIST, AGENT_LISTING, AGENT_SIGN, AGENT_SIGNATURE = 11, 12, 13, 14
OPENSSH_MAGIC = b"openssh-key-v1\0"

PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
# Given the data and an algorithm's name, the signature; None if an agent declines.
Signer = Callable[[bytes, str], bytes | None]


@dataclass(frozen=True)
class Identity:
    """A key or certificate to offer. One that cannot sign is a file that needs its passphrase."""

    public: bytes | None
    sign: Signer | None = None
    path: Path | None = None
    in_agent: bool = False


def read_private_key(data: bytes, passphrase: bytes | None) -> PrivateKey:
    """TypeError without a passphrase that is needed; ValueError for a wrong one or for no usable key."""
    try:
        # The user's own key needs no test of its primes, which takes a third of a second.
        load = (
            serialization.load_ssh_private_key if b"OPENSSH" in data else serialization.load_pem_private_key
        )
        key = load(data, passphrase, unsafe_skip_rsa_key_validation=True)
    except UnsupportedAlgorithm as error:
        raise ValueError(error) from None
    if not isinstance(key, PrivateKey):
        raise ValueError("unsupported key type")
    return key


def openssh_form(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )


def unlocked_note(path: Path, folder: Path) -> Path:
    """Holds the public half of an unlocked key, which a locked PEM file does not give away."""
    return folder / f"{hashlib.sha256(bytes(path)).hexdigest()}.pub"


def _signer(key: PrivateKey) -> Signer:
    signing: paramiko.PKey
    if isinstance(key, rsa.RSAPrivateKey):
        signing = paramiko.RSAKey(key=key)
    elif isinstance(key, ec.EllipticCurvePrivateKey):
        signing = paramiko.ECDSAKey(vals=(key, key.public_key()))
    else:
        signing = paramiko.Ed25519Key(file_obj=io.StringIO(openssh_form(key).decode()))
    return lambda data, algorithm: signing.sign_ssh_data(data, algorithm).asbytes()


def _public_file(path: Path) -> bytes | None:
    try:
        kind, key = path.read_bytes().split()[:2]
        return base64.b64decode(key) if kind.startswith((b"ssh-", b"ecdsa-", b"sk-")) else None
    except (OSError, ValueError):
        return None


def _public_half(path: Path, data: bytes) -> bytes | None:
    """OpenSSH's own format keeps the public key in the clear; for others it is in a .pub file."""
    with suppress(ValueError):
        body = base64.b64decode(b"".join(line for line in data.splitlines() if b"-----" not in line))
        if body.startswith(OPENSSH_MAGIC):
            header = paramiko.Message(body[len(OPENSSH_MAGIC) :])
            header.get_binary(), header.get_binary(), header.get_binary(), header.get_int()
            return header.get_binary()
    return _public_file(path) or _public_file(Path(f"{path}.pub"))


@lru_cache(maxsize=4096)
def _key_file(path: Path, _modified: int) -> Identity:
    data = path.read_bytes()
    try:
        key = read_private_key(data, None)
    except TypeError:
        return Identity(_public_half(path, data), path=path)
    except ValueError:
        # A hardware key or a .pub file: it names a key, which only an agent can use.
        return Identity(_public_half(path, data))
    return Identity(wire_form(key.public_key()), _signer(key), path)


class Agent:
    """One connection to an ssh-agent. A missing or broken agent holds no keys, as in ssh."""

    def __init__(self, address: str | Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(AGENT_SECONDS)
        with suppress(OSError):
            self._socket.connect(str(address))

    def identities(self) -> list[Identity]:
        listing = self._request(bytes([AGENT_LIST]), AGENT_LISTING)
        if listing is None:
            return []
        keys = [(listing.get_binary(), listing.get_binary()) for _ in range(listing.get_int())]
        return [Identity(public, partial(self._sign, public), in_agent=True) for public, _comment in keys]

    def _sign(self, public: bytes, data: bytes, algorithm: str) -> bytes | None:
        request = paramiko.Message().add_byte(bytes([AGENT_SIGN])).add_string(public).add_string(data)
        reply = self._request(
            request.add_int(ALGORITHM_FLAG_MAP.get(algorithm, 0)).asbytes(), AGENT_SIGNATURE
        )
        return reply.get_binary() if reply else None

    def _request(self, request: bytes, expected: int) -> paramiko.Message | None:
        try:
            self._socket.sendall(len(request).to_bytes(4) + request)
            with self._socket.makefile("rb") as replies:
                reply = replies.read(int.from_bytes(replies.read(4)))
        except OSError:
            return None
        return paramiko.Message(reply[1:]) if reply[:1] == bytes([expected]) else None

    def close(self) -> None:
        self._socket.close()


class Keyring:
    """The identities to offer one host, in the order that ssh would offer them."""

    _reading = threading.Lock()

    def __init__(self, settings: Settings, access: Access) -> None:
        self.unusable: list[Path] = []
        self._agents: list[Agent] = []
        chosen = self._read([settings.chosen_key] if settings.chosen_key else [], required=True)
        files = chosen | self._read(list(settings.identity_files), required=False)
        held = self._held_by(settings.agent)
        for path, identity in files.items():
            if identity.sign is None:
                files[path] = held.get(identity.public) or self._unlocked(path, access) or identity
            if files[path].sign is None and files[path].path is None:
                self.unusable.append(path)
        ordered = [files[path] for path in chosen]
        ordered += [identity for identity in files.values() if identity.public in held]
        ordered += [] if settings.identities_only else held.values()
        ordered += files.values()
        certificates = [*settings.certificate_files, *(Path(f"{path}-cert.pub") for path in files)]
        ordered[:0] = _certified(certificates, {i.public: i for i in [*held.values(), *files.values()]})
        distinct = {i.public or i.path: i for i in ordered if i.sign or i.path}
        self.identities = sorted(distinct.values(), key=lambda identity: identity.sign is None)

    def _read(self, paths: list[Path], required: bool) -> dict[Path, Identity]:
        found = {}
        for path in paths:
            try:
                with self._reading:
                    found[path] = _key_file(path, path.stat().st_mtime_ns)
            except OSError as error:
                if public := _public_file(Path(f"{path}.pub")):
                    found[path] = Identity(public)
                elif required or not isinstance(error, FileNotFoundError):
                    self.unusable.append(path)
        return found

    def _held_by(self, address: str | Path | None) -> dict[bytes | None, Identity]:
        if not address or not Path(address).exists():
            return {}
        self._agents.append(Agent(address))
        return {identity.public: identity for identity in self._agents[-1].identities()}

    def _unlocked(self, path: Path, access: Access) -> Identity | None:
        if access.folder is None:
            return None
        try:
            public = unlocked_note(path, access.folder).read_bytes()
        except OSError:
            return None
        return self._held_by(access.unlocked_keys).get(public)

    def close(self) -> None:
        for agent in self._agents:
            agent.close()


def _certified(paths: list[Path], keys: dict[bytes | None, Identity]) -> list[Identity]:
    found = []
    for blob in filter(None, map(_public_file, paths)):
        certificate = read_certificate(blob)
        if certificate and (key := keys.get(wire_form(certificate.public_key()))):
            found.append(Identity(blob, key.sign, key.path, key.in_agent))
    return found
