"""The table `proofs`: pairs of GPUs that were found to be one die, or two."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from fleet.analysis.verdicts.census import Name
from fleet.dies.die import Die
from fleet.dies.incidents import digest
from fleet.store.dataset import Dataset

_NAMES = ("host", "gpu_uuid", "other_host", "other_uuid")


class Settled(NamedTuple):
    is_one_die: bool
    at: datetime

    def clears(self, die: Die) -> bool:
        """A die that is put on the watch list is looked for afresh."""
        return not self.is_one_die and (not die.watched_at or self.at > die.watched_at)


SettledPairs = dict[frozenset[Name], Settled]


def read_settled(store: Dataset) -> SettledPairs:
    """The latest word on each pair."""
    rows = store.rows("proofs", outcome=["duplicate", "distinct"]) if store.storage.exists() else []
    return {
        frozenset({(row["host"], row["gpu_uuid"]), (row["other_host"], row["other_uuid"])}): Settled(
            row["outcome"] == "duplicate", row["measured_at"]
        )
        for row in sorted(rows, key=lambda row: row["measured_at"])
    }


def store_settled(store: Dataset, run_id: str, pairs: Iterable[tuple[Name, Name, str, str]]) -> None:
    """Each pair comes with its outcome, and the reason for it."""
    origin = {"run_id": run_id, "source": "measured", "measured_at": datetime.now(UTC)}
    rows = [
        {**origin, **dict(zip(_NAMES, (*one, *other), strict=True)), "outcome": outcome, "message": reason}
        for one, other, outcome, reason in pairs
    ]
    store.append("proofs", [row | {"unit_id": digest(row)} for row in rows])
