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
        found[sign].append(_matches(term.removeprefix(sign).strip(), members))
    chosen = set().union(*found[""]) if found[""] else members["all"]
    chosen = chosen.intersection(*found["&"]).difference(*found["!"])
    # An empty limit is usually an unset shell variable, and must not mean every host.
    if not chosen or not any(found.values()):
        raise InputError("no-hosts", f"--limit {quoted(limit)} leaves no host.")
    return tuple(host for host in hosts if host.name in chosen)


def _terms(limit: str, members: dict[str, set[str]]) -> list[str]:
    """Split at commas, and at colons too unless they are part of a name."""
    terms = [limit]
    for separator in ",:":
        split = re.compile(rf"{separator}(?![^\[]*\])").split
        terms = [
            part.strip()
            for term in terms
            for part in ([term] if _is_whole(term, separator, members) else split(term))
        ]
    return [term for term in terms if term]


def _is_whole(term: str, separator: str, members: dict[str, set[str]]) -> bool:
    pattern = term.lstrip("&!")
    return separator not in term or any(pattern == label or fnmatchcase(label, pattern) for label in members)


def _matches(pattern: str, members: dict[str, set[str]]) -> set[str]:
    if pattern in members:
        return members[pattern]
    labels: set[str] = set()
    for name in expand(Value(pattern, "--limit")):
        if name in members:
            labels.add(name)
        elif "*" in name or "?" in name:
            labels.update(label for label in members if fnmatchcase(label, name))
    # A mistyped exclusion would otherwise leave in the very host that it was meant to spare.
    if not labels:
        raise InputError(
            "no-hosts", f"--limit: {quoted(pattern)} matches no host or group.", suggest(pattern, members)
        )
    return set().union(*(members[label] for label in labels))
