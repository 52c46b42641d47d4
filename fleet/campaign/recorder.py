"""Writes a run's rows about once a second: the journal first, then results, then `units`."""

import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from fleet.campaign.journal import Journal
from fleet.campaign.ledger import Ledger, Unit
from fleet.errors import FleetError
from fleet.planning.units import unit_id
from fleet.records import Host, Job, ProbeStep, RebootStep, Row
from fleet.store.dataset import Dataset
from fleet.transport.messages import Failure

FLUSH_SECONDS = 1.0


def step_name(step: ProbeStep | RebootStep) -> str:
    return step.probe.name if isinstance(step, ProbeStep) else "reboot"


class Recorder:
    def __init__(self, dataset: Dataset, run_id: str, job: Job, journal: Journal, ledger: Ledger) -> None:
        self._dataset = dataset
        self._run_id = run_id
        self._job = job
        self._journal = journal
        self._ledger = ledger
        self._pending: deque[tuple[str, list[Row], Row]] = deque()
        self._due = time.monotonic()
        # Ctrl-C strikes only the main thread, so it can neither tear a write here nor make one happen twice.
        self._writer = ThreadPoolExecutor(1)

    def record(
        self,
        host: Host,
        index: int,
        unit: Unit,
        attempt: int,
        *,
        rows: list[Row] | None = None,
        failure: FleetError | Failure | None = None,
        **details: Any,
    ) -> None:
        """One attempt at a unit. `rows` go to the step's table; `details` are more columns of `units`."""
        step = self._job.steps[index]
        provenance = {
            "run_id": self._run_id,
            "unit_id": unit_id(host.name, index, *unit),
            "step": index,
            "host": host.name,
            "groups": list(host.groups),
            "measured_at": datetime.now(UTC),
            "source": "replayed" if host.replay else "measured",
        }
        entry = {
            **provenance,
            "job": self._job.name,
            "probe": step_name(step),
            "gpu_uuid": unit[0],
            "replicate": unit[1],
            "attempt": attempt,
            "status": "failed" if failure else "ok",
            "error_code": failure and failure.code,
            "message": failure and failure.message,
            "hint": failure and failure.hint,
            **details,
        }
        table = step.probe.table if isinstance(step, ProbeStep) else "reboots"
        self._pending.append((table, [{**row, **provenance} for row in rows or ()], entry))
        self._ledger.enter(entry)

    def flush_if_due(self) -> None:
        if self._pending and time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        self._writer.submit(self._write).result()
        self._due = time.monotonic() + FLUSH_SECONDS

    def close(self) -> None:
        with self._writer:
            self.flush()

    def _write(self) -> None:
        # If a write fails, these rows are dropped for good: `resume` goes by what is in the dataset.
        results: dict[str, list[Row]] = defaultdict(list)
        entries = []
        while self._pending:
            table, rows, entry = self._pending.popleft()
            results[table] += rows
            entries.append(entry)
        self._journal.save()
        for table, rows in (*results.items(), ("units", entries)):
            if rows:
                self._dataset.append(table, rows)
