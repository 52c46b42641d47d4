"""Opens a channel to a host over whichever route it uses."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from fleet.records import Host
from fleet.transport.access import Access
from fleet.transport.channel import Channel
from fleet.transport.command import CommandChannel
from fleet.transport.presets import allots_gpus, command_for

__all__ = [
    "BROKEN",
    "TRANSIENT",
    "Access",
    "ConfirmKeys",
    "Route",
    "allots_gpus",
    "open_channel",
    "prepared",
    "reopen",
    "route",
]

# Faults that deserve another try, and all those after which nothing more can be asked of the agent.
TRANSIENT = frozenset({"connection-lost", "ssh-connection-lost", "ssh-no-shell", "no-agent"})
BROKEN = TRANSIENT | {"timeout", "malformed-record", "output-flood", "ssh-shell-stuck", "command-failed"}

# Given (host, fingerprint) for every unknown key, says whether to trust them all.
ConfirmKeys = Callable[[list[tuple[str, str]]], bool]


@dataclass(frozen=True)
class Route:
    """Which way a host goes. `words` say where that leads, and `why` what sent it to the system's ssh."""

    way: Literal["local", "paramiko", "ssh", "command", "ray"]
    words: tuple[str, ...] = ()
    why: str = ""


def route(host: Host, access: Access) -> Route:
    """Contacts nothing."""
    if host.via == "local" or host.via == "ray":
        return Route(host.via, (host.address,) if host.address else ())
    if host.via != "ssh":
        return Route("command", tuple(command_for(host, access.environment())))
    from fleet.transport.ssh.settings import settings_for

    hops = settings_for(host, access).hops()
    return Route("paramiko", tuple(f"{hop.user}@{hop.hostname}:{hop.port}" for hop in hops))


def open_channel(host: Host, access: Access, trust_key: bool = False) -> Channel:
    """Start a shell on the host. `trust_key` accepts and records a changed or unknown host key."""
    if host.via == "ray" or (host.from_node and host.via != "ssh"):
        from fleet.transport.ray_node import relay_command

        return CommandChannel([*relay_command(host, access), *command_for(host, {})], access.environment())
    if host.via == "ssh":
        from fleet.transport.ssh.channel import SshChannel

        return SshChannel(host, access, trust_key)
    environment = access.environment()
    return CommandChannel(command_for(host, environment), environment, access.cwd)


def reopen(host: Host, access: Access, old_key: str | None) -> Channel:
    """Connect after a restart. The old key is welcome at a new address; a new key needs the host's opt-in."""
    if host.via != "ssh":
        return open_channel(host, access)
    from fleet.transport.ssh.trust import Trust, UnknownKey, fingerprint

    try:
        return open_channel(host, access, trust_key=bool(host.reboot and host.reboot.accept_new_key))
    except UnknownKey as error:
        if fingerprint(error.offered.key) != old_key:
            raise
        Trust(error.offered.settings, access).record(error.offered.key)
    return open_channel(host, access)


@contextmanager
def prepared(hosts: Sequence[Host], access: Access, confirm_keys: ConfirmKeys | None) -> Iterator[Access]:
    """Ask the user now, once, whatever connecting to these hosts would otherwise have to ask."""
    over_ssh = [host for host in hosts if host.via == "ssh" and not host.from_node]
    if not over_ssh:
        yield access
        return
    from fleet.transport.ssh.prepare import prepared_for_ssh

    with prepared_for_ssh(over_ssh, access, confirm_keys) as ready:
        yield ready
