"""Opens a channel to a host over whichever transport it uses."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fleet.records import Host
from fleet.transport.channel import Channel
from fleet.transport.ssh.access import Access

__all__ = ["Access", "ConfirmKeys", "open_channel", "prepared"]

# Given (host, fingerprint) for every unknown key, says whether to trust them all.
ConfirmKeys = Callable[[list[tuple[str, str]]], bool]


def open_channel(host: Host, access: Access, trust_key: bool = False) -> Channel:
    """Start a shell on the host. `trust_key` accepts and records a changed or unknown host key."""
    if host.via == "local":
        from fleet.transport.local import LocalChannel

        return LocalChannel()
    if host.via == "ray":
        from fleet.transport.ray_node import RayChannel

        return RayChannel(host)
    from fleet.transport.ssh.channel import SshChannel

    return SshChannel(host, access, trust_key)


@contextmanager
def prepared(hosts: Sequence[Host], access: Access, confirm_keys: ConfirmKeys | None) -> Iterator[Access]:
    """Ask the user now, once, whatever connecting to these hosts would otherwise have to ask."""
    over_ssh = [host for host in hosts if host.via == "ssh"]
    if not over_ssh:
        yield access
        return
    from fleet.transport.ssh.prepare import prepared_for_ssh

    with prepared_for_ssh(over_ssh, access, confirm_keys) as ready:
        yield ready
