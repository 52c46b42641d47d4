"""What the user's SSH configuration says about one host, as `ssh -G` reports it."""

import hashlib
import os
import pwd
import re
import socket
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.records import Host
from fleet.transport.access import Access
from fleet.transport.ssh.query import Destination, describe, unusable

CONNECT_SECONDS = 20
KEEPALIVE_SECONDS = 15
MAX_JUMPS = 8
# Names reach a shell through %h and %r in ProxyCommand and `Match exec`.
PLAIN_NAME = re.compile(r"[\w.:%@+=/][\w.:%@+=/-]*")
HOP = re.compile(r"(ssh://)?((?P<user>.+)@)?(?P<host>\[.+\]|[^:]+)(:(?P<port>[0-9]+))?")
ALGORITHM_OPTIONS = ("kexalgorithms", "ciphers", "macs", "hostkeyalgorithms")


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


def _resolve(destination: Destination, access: Access, depth: int) -> Settings:
    if depth > MAX_JUMPS:
        raise unusable(f"The jump hosts form a loop, or a chain of more than {MAX_JUMPS}.")
    if not all(PLAIN_NAME.fullmatch(name) for name in (destination.alias, destination.user or "_")):
        raise unusable("The address or user name holds characters that SSH does not allow.")
    options: dict[str, list[str]] = {}
    for line in describe(destination, access).splitlines():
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
        raise unusable(f"The jump host {last} is not of the form USER@HOST:PORT.")
    return Destination(hop["host"].strip("[]"), hop["user"], int(hop["port"] or 0) or None, earlier or None)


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
