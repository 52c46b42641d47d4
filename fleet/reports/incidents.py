"""Incidents as findings, in the same words wherever they are shown."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fleet.dies.incidents import KINDS, Incident, most_urgent_first
from fleet.reports.document import Finding, Level
from fleet.text import counted, listed

if TYPE_CHECKING:
    from fleet.dies.answers import Answer

LEVELS: dict[int, Level] = {0: "info", 1: "alert", 3: "warning", 4: "warning"}


def level(kind: str) -> Level:
    return LEVELS[KINDS[kind].status]


def message(incident: Incident) -> str:
    """A pseudonymised copy has no messages."""
    where = " on ".join(filter(None, [incident.gpu_uuid, incident.host]))
    return incident.message or f"{where}: {KINDS[incident.kind].meaning}"


def findings(incidents: Iterable[Incident]) -> list[Finding]:
    """Each matter once, as its latest incident puts it."""
    latest = {(each.subject, each.kind): each for each in incidents}
    told = (
        Finding(level(each.kind), each.kind, message(each)) for each in most_urgent_first(latest.values())
    )
    return list(dict.fromkeys(told))


def tally(kinds: Iterable[str]) -> str:
    counts = Counter(kinds)
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS if counts[kind])


def answer_findings(answer: "Answer") -> list[Finding]:
    """A check's incidents, with equal failures folded into one, and what limits the answer."""
    failed = {(host, gpu) for each in answer.failures for host in each.hosts for gpu in (*each.gpus, None)}
    folded = [
        each for each in answer.incidents if each.kind == "unchecked" and (each.host, each.gpu_uuid) in failed
    ]
    found = findings(each for each in answer.incidents if each not in folded)
    for each in answer.failures:
        gpus = (
            f"{listed(each.gpus, 2) if len(each.gpus) <= 2 else counted(len(each.gpus), 'GPU')} on "
            * bool(each.gpus)
        )
        text = f"{gpus}{listed(each.hosts)}: {each.message} {each.hint} [{each.code}]"
        found.append(Finding("warning", "unchecked", text))
    found += [Finding("warning", "damaged", each.reason) for each in answer.skipped]
    if answer.read_only:
        found.append(
            Finding("info", "not stored", "The dataset cannot be written to, so this answer is not in it.")
        )
    found.sort(key=lambda each: ("alert", "warning", "info").index(each.level))
    replay = Finding("warning", "replay", "These fingerprints were replayed from recordings, not measured.")
    return [*[replay] * answer.replayed, *found]
