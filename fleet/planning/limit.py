"""`--limit`: which of the hosts to use."""

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase

from fleet.errors import InputError
from fleet.planning.ranges import expand
from fleet.planning.values import Value, quoted, suggest
from fleet.records import Host


def apply_limit(hosts: Sequence[Host], limit: str) -> tuple[Host, ...]:
    """Terms add hosts; then each `&term` narrows and each `!term` removes, as in Ansible."""
    members: dict[str, set[str]] = {"all": {host.name for host in hosts}}
    for host in hosts:
        for label in (host.name, *host.groups):
            members.setdefault(label, set()).add(host.name)
    found: dict[str, list[set[str]]] = {"": [], "&": [], "!": []}
    for term in _terms(unicodedata.normalize("NFC", limit), members):
        sign = term[0] if term[0] in "&!" and term not in members else ""
        pattern = term.removeprefix(sign).strip()
        # A mistyped exclusion would otherwise leave in the very host that it was meant to spare.
        if not (names := _matches(pattern, members)):
            message = f"--limit: {quoted(pattern)} matches no host or group."
            raise InputError("no-hosts", message, suggest(pattern, members))
        found[sign].append(names)
    chosen = set().union(*found[""]) if found[""] else members["all"]
    chosen = chosen.intersection(*found["&"]).difference(*found["!"])
    # An empty limit is usually an unset shell variable, and must not mean every host.
    if not chosen or not any(found.values()):
        raise InputError("no-hosts", f"--limit {quoted(limit)} leaves no host.")
    return tuple(host for host in hosts if host.name in chosen)


def _terms(limit: str, members: dict[str, set[str]]) -> list[str]:
    """Split at commas and at Ansible's colons, but for those inside a range or a name."""
    terms: list[str] = []
    for term in [limit] if limit in members else re.split(r",(?![^\[]*\])", limit):
        pattern = term.strip().lstrip("&!")
        whole = ":" not in pattern or _matches(pattern, members)
        terms += [term] if whole else re.split(r":(?![^\[]*\])", term)
    return [term.strip() for term in terms if term.strip()]


def _matches(pattern: str, members: dict[str, set[str]]) -> set[str]:
    if pattern in members:
        return members[pattern]
    labels: set[str] = set()
    for name in expand(Value(pattern, "--limit")):
        if name in members:
            labels.add(name)
        elif "*" in name or "?" in name:
            labels.update(label for label in members if fnmatchcase(label, name))
    return set().union(*(members[label] for label in labels))
