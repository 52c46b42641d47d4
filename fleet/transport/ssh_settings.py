"""What the user's SSH configuration says about one host, as `ssh -G` reports it."""

import hashlib
import os
import pwd
import re
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.errors import HostError
from fleet.records import Host
from fleet.transport.ssh_access import Access
from fleet.transport.ssh_config_reader import describe_without_ssh

CONNECT_SECONDS = 20
KEEPALIVE_SECONDS = 15
RESOLVE_SECONDS = 60
MAX_JUMPS = 8
# Names reach a shell through %h and %r in ProxyCommand and `Match exec`.
PLAIN_NAME = re.compile(r"[\w.:%@+=/][\w.:%@+=/-]*")
HOP = re.compile(r"(ssh://)?((?P<user>.+)@)?(?P<host>\[.+\]|[^:]+)(:(?P<port>[0-9]+))?")
ALGORITHM_OPTIONS = ("kexalgorithms", "ciphers", "macs", "hostkeyalgorithms")


@dataclass(frozen=True)
class Destination:
    """What one would type after `ssh`."""

    alias: str
    user: str | None = None
    port: int | None = None
    jump: str | None = None


@dataclass(frozen=True)
class Settings:
    alias: str
    hostname: str
    port: int
    user: str
    family: socket.AddressFamily
    jump: "Settings | None"
    proxy_command: str | None
    connect_timeout: float
    keepalive_interval: float
    keepalive_count: int
    identity_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    identities_only: bool
    agent: str | None
    batch_mode: bool
    host_key_alias: str | None
    strict_host_keys: str
    user_known_hosts: tuple[Path, ...]
    global_known_hosts: tuple[Path, ...]
    revoked_host_keys: Path | None
    hash_known_hosts: bool
    algorithms: tuple[tuple[str, str], ...]
    set_env: tuple[str, ...]
    # The inventory's own key, which is offered before any other.
    chosen_key: Path | None = None

    def hops(self) -> list["Settings"]:
        return [*(self.jump.hops() if self.jump else []), self]


def settings_for(host: Host, access: Access) -> Settings:
    settings = _resolve(Destination(host.address or host.name, host.user, host.port, host.jump), access, 0)
    if host.identity_file:
        return replace(settings, chosen_key=Path(host.identity_file).expanduser())
    return settings


def _unusable(cause: str) -> HostError:
    return HostError("ssh-config", cause, "Correct it; `ssh -G HOST` shows what ssh makes of a host.")


def _resolve(destination: Destination, access: Access, depth: int) -> Settings:
    if depth > MAX_JUMPS:
        raise _unusable(f"The jump hosts form a loop, or a chain of more than {MAX_JUMPS}.")
    if not all(PLAIN_NAME.fullmatch(name) for name in (destination.alias, destination.user or "_")):
        raise _unusable("The address or user name holds characters that SSH does not allow.")
    options: dict[str, list[str]] = {}
    for line in _described(destination, access).splitlines():
        name, _, value = line.partition(" ")
        if value != "none" or name in ("identityagent", "user", "hostname"):
            options.setdefault(name, []).append(value)
    jump = None
    if "proxyjump" in options:
        jump = _resolve(_last_hop(options["proxyjump"][0]), access, depth + 1)
    return _settings(destination.alias, options, jump, access)


def _last_hop(chain: str) -> Destination:
    earlier, _, last = chain.rpartition(",")
    hop = HOP.fullmatch(last.strip())
    if hop is None:
        raise _unusable(f"The jump host {last} is not of the form USER@HOST:PORT.")
    return Destination(hop["host"].strip("[]"), hop["user"], int(hop["port"] or 0) or None, earlier or None)


def _described(destination: Destination, access: Access) -> str:
    """`ssh -G` costs more than our side of a login, so a run's processes share each answer."""
    if access.folder is None:
        return _describe(destination, access)
    saved = access.folder / hashlib.sha256(repr(destination).encode()).hexdigest()
    with suppress(OSError):
        return saved.read_text()
    text = _describe(destination, access)
    with suppress(OSError):
        draft = saved.with_suffix(f".{threading.get_native_id()}")
        draft.write_text(text)
        draft.replace(saved)
    return text


def _describe(destination: Destination, access: Access) -> str:
    given = {"user": destination.user, "port": destination.port, "proxyjump": destination.jump}
    overrides = {name: str(value) for name, value in given.items() if value}
    environment = access.environment()
    ssh = shutil.which("ssh", path=environment.get("PATH"))
    if ssh is None:
        try:
            return describe_without_ssh(destination.alias, overrides, access.ssh_config)
        except ValueError as error:
            raise _unusable(f"The SSH configuration cannot be used: {error}.") from None
    command = [ssh, "-G", "-T", *(["-F", str(access.ssh_config)] if access.ssh_config else [])]
    command += [f"-o{name}={value}" for name, value in overrides.items()]
    try:
        finished = subprocess.run(
            [*command, "--", destination.alias],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=RESOLVE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _unusable(f"Reading the SSH configuration took more than {RESOLVE_SECONDS} s.") from None
    except OSError as error:
        raise _unusable(f"ssh could not be started to read its configuration: {error.strerror}.") from None
    if finished.returncode:
        reason = finished.stderr.strip().partition("\n")[0].strip().rstrip(".")
        raise _unusable(f"The SSH configuration cannot be used: {reason[:300]}.")
    return finished.stdout


def _settings(alias: str, options: dict[str, list[str]], jump: Settings | None, access: Access) -> Settings:
    def one(name: str, default: str = "") -> str:
        return options.get(name, [default])[0]

    account = pwd.getpwuid(os.getuid())
    variables = access.environment()
    local = socket.gethostname()
    tokens = {
        **{"h": one("hostname"), "p": one("port"), "r": one("user"), "n": alias, "j": one("proxyjump")},
        **{"d": account.pw_dir, "u": account.pw_name, "i": str(account.pw_uid), "%": "%"},
        **{"l": local, "L": local.partition(".")[0], "k": one("hostkeyalias", alias)},
    }
    tokens["C"] = hashlib.sha1("".join(tokens[name] for name in "lhprj").encode()).hexdigest()

    def with_tokens(text: str) -> str:
        return re.sub("%(.)", lambda found: tokens.get(found[1], found[0]), text)

    def path(text: str) -> Path:
        text = re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], ""), with_tokens(text))
        # As in ssh, ~ is the account's home whatever $HOME says.
        return Path(account.pw_dir + text[1:] if text.startswith("~/") else text)

    def paths(name: str) -> tuple[Path, ...]:
        # ssh prints these on one line and unquoted, so a space separates only before a new path.
        return tuple(path(text) for text in re.split(" (?=[/~])", one(name)) if text)

    def agent(text: str) -> str | None:
        if re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", text):
            return variables.get(text.lstrip("$"))
        return None if text == "none" else str(path(text))

    families = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
    return Settings(
        alias=alias,
        hostname=one("hostname"),
        port=int(one("port")),
        user=one("user"),
        family=families.get(one("addressfamily"), socket.AF_UNSPEC),
        jump=jump,
        proxy_command=with_tokens(one("proxycommand")) or None,
        connect_timeout=float(one("connecttimeout", "0")) or CONNECT_SECONDS,
        keepalive_interval=float(one("serveraliveinterval", "0")) or KEEPALIVE_SECONDS,
        keepalive_count=int(one("serveralivecountmax", "3")),
        identity_files=tuple(map(path, options.get("identityfile", []))),
        certificate_files=tuple(map(path, options.get("certificatefile", []))),
        identities_only=one("identitiesonly") == "yes",
        agent=agent(one("identityagent", "SSH_AUTH_SOCK")),
        batch_mode=one("batchmode") == "yes",
        host_key_alias=one("hostkeyalias") or None,
        strict_host_keys=one("stricthostkeychecking", "ask"),
        user_known_hosts=paths("userknownhostsfile"),
        global_known_hosts=paths("globalknownhostsfile"),
        revoked_host_keys=path(one("revokedhostkeys")) if one("revokedhostkeys") else None,
        hash_known_hosts=one("hashknownhosts") == "yes",
        algorithms=tuple((name, one(name)) for name in ALGORITHM_OPTIONS if one(name)),
        set_env=tuple(options.get("setenv", [])),
    )
