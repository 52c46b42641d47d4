"""The hosts of a command: its arguments and its inventory, narrowed by `--limit`."""

from collections.abc import Sequence
from pathlib import Path

from fleet.errors import InputError
from fleet.planning.formats import read_any_format
from fleet.planning.limit import apply_limit
from fleet.planning.settings import distinct
from fleet.planning.targets import read_targets
from fleet.planning.values import Value
from fleet.records import Host


def select_hosts(targets: Sequence[str], inventory: Path | None, limit: str | None) -> tuple[Host, ...]:
    """With neither targets nor an inventory, this machine."""
    if isinstance(targets, str):
        targets = [targets]
    listed = distinct(read_any_format(Path(inventory))) if inventory is not None else []
    if inventory is not None and not listed:
        raise InputError("no-hosts", f"{inventory} lists no hosts.")
    arguments = [Value(text, f"Host argument {number}") for number, text in enumerate(targets, 1)]
    listed = distinct([*listed, *read_targets(arguments)])
    hosts = tuple(entry.host for entry in listed) or (Host("local", via="local"),)
    if limit is not None:
        hosts = apply_limit(hosts, limit)
    problems = {entry.host.name: entry.problem for entry in listed if entry.problem}
    for host in hosts:
        if host.name in problems:
            raise problems[host.name]
    return hosts


def parse_target(text: str) -> Host:
    """One host from `[name=][user@]host[:port]` or an `ssh` command line."""
    target = Value(text, "Host")
    listed = read_targets([target])
    if len(listed) != 1:
        raise target.expected("one host")
    return listed[0].host
