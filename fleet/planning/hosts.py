"""The hosts of a command: its arguments and its inventory, narrowed by `--limit`."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from fleet.errors import InputError
from fleet.planning.inventory import read_inventory
from fleet.planning.limit import apply_limit
from fleet.planning.settings import Listed, distinct
from fleet.planning.targets import read_targets
from fleet.planning.values import Value, read_file
from fleet.planning.yaml_file import parse_yaml
from fleet.records import Host


def select_hosts(targets: Sequence[str], inventory: Path | None, limit: str | None) -> tuple[Host, ...]:
    """With neither targets nor an inventory, this machine."""
    if isinstance(targets, str):
        targets = [targets]
    listed = distinct(_read_any_format(Path(inventory))) if inventory is not None else []
    if inventory is not None and not listed:
        raise InputError("no-hosts", f"{inventory} lists no hosts.")
    arguments = [Value(text, f"Host argument {number}") for number, text in enumerate(targets, 1)]
    hosts = tuple(entry.host for entry in distinct(chain(listed, read_targets(arguments))))
    hosts = hosts or (Host("local", via="local"),)
    return hosts if limit is None else apply_limit(hosts, limit)


def parse_target(text: str) -> Host:
    """One host from `[name=][user@]host[:port]` or an `ssh` command line."""
    target = Value(text, "Host")
    listed = read_targets([target])
    if len(listed) != 1:
        raise target.expected("one host")
    return listed[0].host


def _read_any_format(path: Path) -> Iterable[Listed]:
    return read_inventory(parse_yaml(read_file(path), path))
