"""Hosts written one to a line or argument: `[name=][user@]host[:port]`, or `[name=]ssh ARGUMENTS`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fleet.planning.endpoints import Settings, read_address, read_port, split_endpoint
from fleet.planning.ranges import check_count, expand, expand_beside
from fleet.planning.settings import Listed, make_host
from fleet.planning.ssh_command import read_ssh_arguments, split_words
from fleet.planning.values import Value

SSH_LINE = re.compile(r"(?:([^=]+)=\s*)?(?:\$\s+)?ssh\s+(.*)", re.DOTALL)


def read_targets(lines: Iterable[Value], defaults: Settings | None = None) -> list[Listed]:
    listed: list[tuple[Listed, bool]] = []
    for line in lines:
        for name, settings in _read_line(line):
            entry = make_host(Value(name or _default_name(settings), line.where), (defaults or {}) | settings)
            listed.append((entry, not name and "user" in settings))
        check_count(len(listed), line)
    # Behind a provider's proxy every pod has the same address and port, and only the user differs.
    uses = Counter(entry.host.name for entry, _ in listed)
    return [
        Listed(replace(host, name=f"{host.user}@{host.name}"), place)
        if may_rename and uses[host.name] > 1
        else Listed(host, place)
        for (host, place, _), may_rename in listed
    ]


def _read_line(line: Value) -> Iterator[tuple[str | None, Settings]]:
    if command := SSH_LINE.fullmatch(line.text()):
        settings = read_ssh_arguments(split_words(Value(command[2], line.where)), line)
        if "address" not in settings:
            raise line.error("bad-syntax", "this ssh command names no host.")
        yield command[1], settings
        return
    name, named, endpoint = re.split(r"\s#", line.text())[0].rpartition("=")
    target = Value(endpoint.strip(), line.where)
    if not endpoint.strip() or re.search(r"\s", endpoint.strip()):
        raise target.expected("[name=][user@]host[:port] or an ssh command", "Write one host to a line.")
    if named:
        names = expand(Value(name, line.where))
        yield from zip(names, map(split_endpoint, expand_beside(names, target)), strict=True)
    else:
        for text in expand(target):
            yield None, split_endpoint(Value(text, line.where))


def _default_name(settings: Settings) -> str:
    """The address, with any unusual port: rented pods often share an address."""
    address = read_address(settings["address"])
    port = read_port(settings["port"]) if "port" in settings else 22
    if port == 22:
        return address
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
