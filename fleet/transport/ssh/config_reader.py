"""Stands in for `ssh -G` on a controller that has no `ssh`."""

import getpass
import glob
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import paramiko

MAX_INCLUDE_DEPTH = 16
DEFAULTS: dict[str, str | list[str]] = {
    "port": "22",
    "identityfile": ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"],
    "userknownhostsfile": "~/.ssh/known_hosts",
    "globalknownhostsfile": "/etc/ssh/ssh_known_hosts",
}
# Lists such as "+name" edit ssh's built-in ones, which are unknown here.
IGNORED = ("kexalgorithms", "ciphers", "macs", "hostkeyalgorithms", "setenv")


def describe_without_ssh(alias: str, overrides: dict[str, str], config: Path | None) -> str:
    """The host's options as `ssh -G` prints them; ValueError if the configuration cannot be read."""
    path = config or Path.home() / ".ssh/config"
    try:
        parsed = _parsed(path, path.stat().st_mtime_ns) if config or path.exists() else paramiko.SSHConfig()
        found = parsed.lookup(alias)
    except OSError as error:
        raise ValueError(f"{error.filename}: {error.strerror}") from None
    except (paramiko.SSHException, ImportError):
        raise ValueError(f"{path} has a line that only OpenSSH's client can read; install it") from None
    options = {**DEFAULTS, "user": getpass.getuser(), **found, **overrides}
    return "\n".join(
        f"{name} {item}"
        for name, value in options.items()
        if value and name not in IGNORED
        for item in (value if isinstance(value, list) else [value])
    )


@lru_cache(maxsize=4)
def _parsed(path: Path, _modified: int) -> paramiko.SSHConfig:
    return paramiko.SSHConfig.from_text("\n".join(_lines(path, "Host *", 0)))


def _lines(path: Path, block: str, depth: int) -> Iterator[str]:
    """The file with each Include spelled out, which paramiko would silently skip."""
    if depth > MAX_INCLUDE_DEPTH:
        raise ValueError(f"{path} includes itself")
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        found = re.fullmatch(r"\s*(host|match|include)[\s=]+(.*)", line, re.IGNORECASE)
        if found and found[1].lower() == "include":
            for pattern in shlex.split(found[2], comments=True):
                for included in sorted(glob.glob(str(Path.home() / ".ssh" / Path(pattern).expanduser()))):  # noqa: PTH207
                    yield from _lines(Path(included), block, depth + 1)
                    yield block
        else:
            block = line if found else block
            yield line
