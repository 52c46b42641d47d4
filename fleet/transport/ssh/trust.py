"""Decides whether the key that a server shows belongs to the host that was asked for."""

import base64
import hashlib
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from fleet.errors import HostError
from fleet.transport.access import Access
from fleet.transport.ssh.known_hosts import key_type, known_hosts, record
from fleet.transport.ssh.settings import Settings

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"
ACCEPTING = ("accept-new", "no", "off", "false")
REVOCATION_LIST_MAGIC = b"SSHKRL\n"


@dataclass(frozen=True)
class OfferedKey:
    settings: Settings
    key: bytes


class UnknownKey(HostError):
    offered: OfferedKey


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def key_line(key: bytes) -> bytes:
    return key_type(key).encode() + b" " + base64.b64encode(key)


def wire_form(key: serialization.SSHPublicKeyTypes) -> bytes:
    line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return base64.b64decode(line.split()[1])


def read_certificate(blob: bytes) -> serialization.SSHCertificate | None:
    try:
        parsed = serialization.load_ssh_public_identity(key_line(blob))
        if not isinstance(parsed, serialization.SSHCertificate):
            return None
        # The authority's key is parsed only on demand.
        parsed.signature_key()
    except (ValueError, UnsupportedAlgorithm):
        return None
    return parsed


class Trust:
    """What the known_hosts files and the user's settings say about one host."""

    def __init__(self, settings: Settings, access: Access) -> None:
        self._settings = settings
        self._access = access
        self._bare_name = (settings.host_key_alias or settings.hostname).lower()
        portless = settings.host_key_alias or settings.port == 22
        self.name = self._bare_name if portless else f"[{self._bare_name}]:{settings.port}"
        self._files = [known_hosts(path) for path in settings.user_known_hosts + settings.global_known_hosts]
        self._authorities = {
            entry.key
            for file in self._files
            for entry in file.authorities
            if entry.covers(self.name) or entry.covers(self._bare_name)
        }

    def likely_types(self) -> list[str]:
        """The key types to ask the server for first, as far as that is quick to tell."""
        types = [key_type(key) for file in self._files for key in file.unhashed_keys(self.name)]
        return [CERTIFICATE_SUFFIX, *types] if self._authorities else types

    def recorded_types(self) -> list[str]:
        return [key_type(key) for file in self._files for key in file.keys(self.name)]

    def holds(self, key: bytes) -> bool:
        return any(file.holds(self.name, key) for file in self._files)

    def _is_recorded(self) -> bool:
        return any(any(file.keys(self.name)) for file in self._files)

    def _accepts_new(self) -> bool:
        return self._access.accept_new or self._settings.strict_host_keys in ACCEPTING

    def may_ask(self) -> bool:
        """Whether connecting could end in a question for the user."""
        asks = self._settings.strict_host_keys == "ask" and not self._settings.batch_mode
        return asks and not self._accepts_new() and not self._is_recorded()

    def check(self, key: bytes, certificate: bytes | None, trust_key: bool) -> None:
        """Return if the key is trusted, recording it where the policy accepts a new one."""
        self._refuse_if_revoked(key, certificate)
        fault = self._certificate_fault(certificate) if certificate else ""
        if fault is None or self.holds(key):
            return
        if (self.name, fingerprint(key)) in self._access.confirmed:
            return
        if fault:
            raise HostError(
                "ssh-host-certificate",
                f"The host's certificate {fault}.",
                "Have it signed again, or add the host's own key to known_hosts.",
            )
        if trust_key:
            self.record(key)
        elif self._is_recorded():
            raise HostError(
                "ssh-host-key-changed",
                "The host's key differs from the one in known_hosts, so this may be another machine.",
                "If you expected that, remove the old key with `ssh-keygen -R '[ADDRESS]:PORT'`.",
            )
        elif any(file.holds(self._bare_name, key) for file in self._files):
            return  # As in ssh, a key recorded without a port vouches for the host's other ports.
        elif self._accepts_new():
            self.record(key)
        else:
            error = UnknownKey(
                "ssh-host-key-unknown",
                "The host's key is not in known_hosts.",
                "Run in a terminal to be shown it and asked, or pass --accept-new.",
            )
            error.offered = OfferedKey(self._settings, key)
            raise error

    def record(self, key: bytes) -> bool:
        """False if no file keeps the key. As in ssh, that does not stop the login."""
        for path in self._settings.user_known_hosts[:1]:
            try:
                record(path, self.name, key, self._settings.hash_known_hosts)
            except OSError:
                return False
            return path != Path(os.devnull)
        return False

    def _certificate_fault(self, blob: bytes) -> str | None:
        """None if it vouches for the host, and "" if it is not from an authority that the user trusts."""
        certificate = read_certificate(blob)
        if certificate is None:
            return "is of a kind that fleet cannot check" if self._authorities else ""
        if wire_form(certificate.signature_key()) not in self._authorities:
            return ""
        try:
            certificate.verify_cert_signature()
        except (InvalidSignature, ValueError):
            return "has a wrong signature"
        if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
            return "is not a plain host certificate"
        if not certificate.valid_after <= time.time() < certificate.valid_before:
            return "has expired or is not valid yet"
        principals = [name.lower() for name in certificate.valid_principals]
        if principals and self._bare_name.encode() not in principals:
            return "was issued for another name"
        return None

    def _refuse_if_revoked(self, key: bytes, blob: bytes | None) -> None:
        certificate = read_certificate(blob) if blob else None
        keys = [key, blob, wire_form(certificate.signature_key())] if blob and certificate else [key]
        path = self._settings.revoked_host_keys
        if any(file.revoked.intersection(keys) for file in self._files) or (
            path and self._listed(keys, path)
        ):
            raise HostError(
                "ssh-host-key-revoked",
                "The host's key, or the authority that signed it, is marked as revoked.",
                "Give the host a new key; a revoked one is never accepted.",
            )

    def _listed(self, keys: list[bytes], path: Path) -> bool:
        try:
            listing = path.read_bytes()
            if not listing.startswith(REVOCATION_LIST_MAGIC):
                return any(base64.b64encode(key) in listing for key in keys)
            query = subprocess.run(
                ["ssh-keygen", "-Q", "-f", path, "/dev/stdin"],
                input=key_line(keys[1] if len(keys) > 1 else keys[0]),
                env=self._access.environment(),
                capture_output=True,
                timeout=self._settings.connect_timeout,
            )
        except (OSError, subprocess.TimeoutExpired):
            raise HostError(
                "ssh-config",
                f"The RevokedHostKeys file {path} cannot be read.",
                "Restore it or correct its path.",
            ) from None
        return query.returncode != 0
