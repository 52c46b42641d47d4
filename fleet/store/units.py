"""What the rows of `units` say of one step on one host. This is the one definition of "still failed"."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleet.records import Row

# A GPU and a replicate. A host's own unit, and a failure of the whole host, is (None, 0).
Unit = tuple[str | None, int]
WHOLE_HOST: Unit = (None, 0)


def unit_of(row: Row) -> Unit:
    return row.get("gpu_uuid"), row.get("replicate") or 0


@dataclass
class HostStep:
    """Each attempt tries all that is owed, so a unit is still failed only if the last attempt failed it."""

    attempt: int = 0
    done: set[Unit] = field(default_factory=set)
    failed: dict[Unit, Row] = field(default_factory=dict)
    # The last attempt that listed the host's GPUs, and how many units that made.
    expected: tuple[int, int] | None = None

    def enter(self, row: Row) -> None:
        """Take in one row of `units`. The order of rows does not matter."""
        unit, attempt = unit_of(row), row["attempt"] or 1
        if attempt > self.attempt:
            self.attempt, self.failed = attempt, {}
        if row.get("expected"):
            self.expected = max(self.expected or (0, 0), (attempt, row["expected"]))
        if row["status"] == "ok":
            self.done.add(unit)
            self.failed.pop(unit, None)
        elif attempt == self.attempt and unit not in self.done:
            self.failed[unit] = row

    @property
    def is_complete(self) -> bool:
        return WHOLE_HOST in self.done or (self.expected is not None and len(self.done) >= self.expected[1])

    @property
    def is_settled(self) -> bool:
        """Whether every unit has a result, or a failure that says why it has none."""
        if self.is_complete or WHOLE_HOST in self.failed:
            return True
        return self.expected is not None and len(self.done) + len(self.failed) >= self.expected[1]


def still_failed(rows: Sequence[Row]) -> list[Row]:
    """Of any rows of `units`, the failures that nothing has since made good or replaced, in order."""
    steps: dict[tuple, HostStep] = defaultdict(HostStep)
    for row in rows:
        steps[row["run_id"], row["host"], row["step"]].enter(row)
    return [
        row for row in rows if steps[row["run_id"], row["host"], row["step"]].failed.get(unit_of(row)) is row
    ]
