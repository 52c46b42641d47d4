"""What a person should know of a run, and the exit status that follows from it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple


class Kind(NamedTuple):
    status: int
    meaning: str


# The most urgent first.
KINDS = {
    "swapped": Kind(1, "Another die stands in place of the expected one."),
    "watched": Kind(1, "A die on the watch list is present."),
    "duplicate": Kind(1, "One die stands behind two GPUs."),
    "unknown": Kind(1, "The die is none of those enrolled."),
    "unchecked": Kind(3, "A host or GPU was not measured."),
    "missing": Kind(4, "A die of this host is nowhere in the run."),
    "doubtful": Kind(4, "The verdict is inconclusive."),
    "suspect": Kind(4, "A likeness to another GPU or to a watched die may be chance."),
    "renamed": Kind(0, "The right die has a new UUID."),
    "moved": Kind(0, "A known die is on another host."),
}
_URGENCY = {kind: rank for rank, kind in enumerate(KINDS)}
BUSY = "gpu-busy"
# The cause of a doubt whose GPU cannot be told from a watched die.
MAY_BE_WATCHED = "may-be-watched"


@dataclass(frozen=True, kw_only=True)
class Incident:
    """A row of the table `incidents`. `subject` is the same for one matter in every run."""

    run_id: str
    kind: str
    host: str | None
    gpu_uuid: str | None = None
    die_id: str | None = None
    label: str | None = None
    measured_at: datetime | None = None
    message: str
    serial: str | None = None
    pci_id: str | None = None
    machine: str | None = None
    cause: str | None = None
    subject: str = ""
    raised: bool = False

    @property
    def status(self) -> int:
        return KINDS[self.kind].status


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:12]


def most_urgent_first(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda each: (_URGENCY[each.kind], each.host or ""))


def exit_status(incidents: Iterable[Incident]) -> int:
    return min(filter(None, (incident.status for incident in incidents)), default=0)
