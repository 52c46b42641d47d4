"""Runs `ssh -G`, as seldom as is safe: each call costs nearly as much as our side of a whole login."""

import hashlib
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.errors import HostError
from fleet.transport.access import Access
from fleet.transport.ssh.config_reader import describe_without_ssh
from fleet.transport.ssh.known_hosts import matches

QUERY_SECONDS = 60
STAND_IN = "any-host.fleet.invalid"
# Besides `Host`, what can make the answer depend on the name in ways that only ssh can work out.
NAME_DEPENDENT = re.compile(
    r'^\s*"?(match(?!\s+(final\s+)?all\s*$)|canonicalizehostname|include.*%|(?!controlpath)\w.*%C)',
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Destination:
    """What one would type after `ssh`."""

    alias: str
    user: str | None = None
    port: int | None = None
    jump: str | None = None


@dataclass(frozen=True)
class _HostLines:
    """The names and patterns that a configuration treats unlike any other host."""

    names: frozenset[str] = frozenset()
    patterns: tuple[str, ...] = ("*",)

    @classmethod
    def read(cls, files: list[str]) -> "_HostLines":
        try:
            text = "\n".join(Path(file).read_text() for file in files)
        except (OSError, ValueError):
            return cls()
        if not files or NAME_DEPENDENT.search(text):
            return cls()
        lines = re.findall(r'^\s*"?host"?[\s=]+(.*)', text.lower(), re.MULTILINE)
        words = {re.sub(r"""["'\\]""", "", word).lstrip("!") for line in lines for word in line.split()} - {
            "*"
        }
        return cls(frozenset(words), tuple(word for word in words if "*" in word or "?" in word))

    def single_out(self, alias: str) -> bool:
        # ssh lowers the case of some uses of a name and not of others, and respells numeric addresses.
        plain = re.fullmatch(r"[a-z][a-z0-9._-]*|([1-9]\d*|0)(\.([1-9]\d*|0)){3}", alias)
        return not plain or alias in self.names or any(matches(pattern, alias) for pattern in self.patterns)


_lock = threading.Lock()
_latest_run: dict[Path, _HostLines] = {}


def unusable(cause: str) -> HostError:
    return HostError("ssh-config", cause, "Correct it; `ssh -G HOST` shows what ssh makes of a host.")


def describe(destination: Destination, access: Access) -> str:
    """The host's options, one on each line. In a run, hosts that are not singled out share one answer."""
    folder = access.folder
    if folder is None:
        return _query(destination, access)
    with _lock:
        if folder not in _latest_run:
            files = re.findall(
                "^debug1: Reading configuration data (.*)", _saved(destination, access), re.MULTILINE
            )
            _latest_run.clear()
            _latest_run[folder] = _HostLines.read(files)
        lines = _latest_run[folder]
    if lines.single_out(destination.alias) or lines.single_out(STAND_IN):
        return _saved(destination, access)
    return _saved(replace(destination, alias=STAND_IN), access).replace(STAND_IN, destination.alias)


def _saved(destination: Destination, access: Access) -> str:
    """A run's processes share each answer through its folder."""
    assert access.folder
    saved = access.folder / hashlib.sha256(repr(destination).encode()).hexdigest()
    with suppress(OSError):
        return saved.read_text()
    text = _query(destination, access)
    with suppress(OSError):
        draft = saved.with_suffix(f".{threading.get_native_id()}")
        draft.write_text(text)
        draft.replace(saved)
    return text


def _query(destination: Destination, access: Access) -> str:
    """The options, then the lines in which ssh names the files that it read."""
    given = {"user": destination.user, "port": destination.port, "proxyjump": destination.jump}
    overrides = {name: str(value) for name, value in given.items() if value}
    environment = access.environment()
    ssh = shutil.which("ssh", path=environment.get("PATH"))
    if ssh is None:
        try:
            return describe_without_ssh(destination.alias, overrides, access.ssh_config)
        except ValueError as error:
            raise unusable(f"The SSH configuration cannot be used: {error}.") from None
    command = [ssh, "-G", "-T", "-v", *(["-F", str(access.ssh_config)] if access.ssh_config else [])]
    command += [f"-o{name}={value}" for name, value in overrides.items()]
    try:
        finished = subprocess.run(
            [*command, "--", destination.alias],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=QUERY_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise unusable(f"Reading the SSH configuration took more than {QUERY_SECONDS} s.") from None
    except OSError as error:
        raise unusable(f"ssh could not be started to read its configuration: {error.strerror}.") from None
    said = finished.stderr.splitlines()
    if finished.returncode:
        reason = next((line for line in said if not line.startswith(("debug", "OpenSSH_"))), "ssh failed")
        raise unusable(f"The SSH configuration cannot be used: {reason.rstrip('.')[:300]}.")
    return finished.stdout + "\n".join(line for line in said if line.startswith("debug1: Reading"))
