"""Which of a run's units are done and which have failed, as its dataset tells it."""

from collections import defaultdict
from dataclasses import dataclass, field

from fleet.campaign.journal import Journal
from fleet.records import Job, ProbeStep, Row
from fleet.store.dataset import Dataset
from fleet.store.schemas import TABLES

# A GPU and a replicate. A host's own unit, and a failure of the whole host, is (None, 0).
Unit = tuple[str | None, int]
WHOLE_HOST: Unit = (None, 0)

_UNIT_COLUMNS = [
    "job",
    "host",
    "step",
    "gpu_uuid",
    "replicate",
    "attempt",
    "status",
    "error_code",
    "message",
    "hint",
]


@dataclass(frozen=True)
class FailedUnit:
    host: str
    step: int
    gpu: str | None
    code: str
    message: str
    hint: str


@dataclass
class Account:
    """One step on one host. Each attempt tries all that is owed, so only the last one's failures stand."""

    attempt: int = 0
    done: set[Unit] = field(default_factory=set)
    failed: dict[Unit, FailedUnit] = field(default_factory=dict)


class Ledger:
    def __init__(self) -> None:
        self.job: str | None = None
        self.accounts: dict[tuple[str, int], Account] = defaultdict(Account)
        # The latest row of `reboots` for each host and step.
        self.restarts: dict[tuple[str, int], Row] = {}

    @classmethod
    def read(cls, dataset: Dataset, run_id: str) -> "Ledger":
        ledger = cls()
        for row in dataset.arrow("units", _UNIT_COLUMNS, run_id=run_id).to_pylist():
            ledger.enter(row)
        reboots = dataset.arrow("reboots", run_id=run_id).to_pylist()
        for row in sorted(reboots, key=lambda row: row["measured_at"]):
            ledger.restarts[row["host"], row["step"]] = row
        return ledger

    def enter(self, row: Row) -> None:
        """Take in one row of `units`. The order of rows does not matter."""
        self.job = row["job"]
        account, unit = self.accounts[row["host"], row["step"]], _unit(row)
        attempt = row["attempt"] or 1
        if attempt > account.attempt:
            account.attempt, account.failed = attempt, {}
        if row["status"] == "ok":
            account.done.add(unit)
            account.failed.pop(unit, None)
        elif attempt == account.attempt and unit not in account.done:
            words = (row[column] or "" for column in ("error_code", "message", "hint"))
            account.failed[unit] = FailedUnit(row["host"], row["step"], unit[0], *words)

    def unlisted_results(self, dataset: Dataset, run_id: str, job: Job) -> dict[tuple[str, int, Unit], Row]:
        """One row of each result that is in place although a crash kept it out of `units`."""
        unlisted = {}
        for table in {step.probe.table for step in job.steps if isinstance(step, ProbeStep)}:
            columns = [name for name in TABLES[table].schema.names if name in (*_UNIT_COLUMNS, "measured_at")]
            for batch in dataset.arrow(table, columns, run_id=run_id).to_batches():
                for row in batch.to_pylist():
                    if _unit(row) not in self.accounts[row["host"], row["step"]].done:
                        unlisted[row["host"], row["step"], _unit(row)] = row
        return unlisted

    def is_complete(self, job: Job, journal: Journal, host: str, index: int) -> bool:
        step, done = job.steps[index], self.accounts[host, index].done
        if not isinstance(step, ProbeStep) or step.probe.needs == "nothing":
            return WHOLE_HOST in done
        gpus = journal.found.get((host, index))
        return gpus is not None and all(
            (gpu, number) in done for gpu in gpus for number in range(step.replicates)
        )


def _unit(row: Row) -> Unit:
    return row.get("gpu_uuid"), row.get("replicate") or 0
