"""One probe step across the hosts: dispatch, check what comes back, and retry what was cut off."""

import time
from contextlib import closing
from dataclasses import dataclass, field, replace

from fleet.campaign.context import Campaign
from fleet.campaign.events import Notice, StepProgress
from fleet.campaign.ledger import WHOLE_HOST, Unit
from fleet.campaign.visits import Ended, Report, Visit
from fleet.errors import HostError
from fleet.records import Host, ProbeStep, RebootStep, Row
from fleet.store.rows import check_rows
from fleet.store.schemas import PROVENANCE, TABLES
from fleet.transport.messages import Failure, Found, Hello, Request, Result

# The pauses before the second and third try. They also let a cut-off agent free its GPUs.
RETRY_PAUSES = (1.0, 3.0)
# A connection cut just after the login can look like a login that ended by itself.
TRANSIENT = {"connection-lost", "ssh-connection-lost", "ssh-no-shell", "no-agent", "worker-lost"}
# Faults of the conversation itself. After any other error the host can still do its later steps.
BROKEN = TRANSIENT | {"timeout", "malformed-record", "output-flood", "ssh-shell-stuck", "internal-error"}
# What the agent calls a GPU whose UUID it cannot read.
STAND_IN = "index-"


@dataclass
class _HostStep:
    """One attempt at the step on one host, over all its tries."""

    host: Host
    attempt: int
    # Units with a result, or with a failure in this attempt.
    settled: set[Unit] = field(default_factory=set)
    python: str | None = None
    diagnostics: str = ""
    refusal: HostError | None = None
    too_late: HostError | None = None


class Probing:
    def __init__(self, campaign: Campaign, index: int, step: ProbeStep) -> None:
        self._campaign = campaign
        self._index = index
        self._step = step
        # A host gets past a reboot step only by restarting.
        self._restarted = any(isinstance(earlier, RebootStep) for earlier in campaign.plan.job.steps[:index])
        self._open = {
            host.name: _HostStep(
                host,
                campaign.next_attempt(host.name, index),
                set(campaign.ledger.accounts[host.name, index].done),
            )
            for host in campaign.due(index)
        }
        # A name first reached on resume may be that of a machine which this run has since restarted.
        self._later_boots = {
            row["boot_after"]: HostError(
                "already-restarted",
                f"This run has already restarted the machine, as {name}, so it is too late for a baseline.",
                "List the machine once in the inventory.",
            )
            for (name, later), row in campaign.ledger.restarts.items()
            if later > index and row["boot_after"] != row["boot_before"]
        }
        self._progress = StepProgress(index, step.probe.name, len(self._open))

    def run(self) -> None:
        campaign = self._campaign
        for pause in (*RETRY_PAUSES, None):
            if not self._open:
                return
            campaign.emit(self._progress)
            visits = [Visit(work.host, self._request(work)) for work in self._open.values()]
            with closing(campaign.dispatch(visits, campaign.access, campaign.options.fanout)) as batches:
                for batch in batches:
                    shown = self._progress
                    for report in batch:
                        self._take(report, last_try=pause is None)
                    campaign.recorder.flush_if_due()
                    if self._progress != shown:
                        campaign.emit(self._progress)
            campaign.recorder.flush()
            if self._open and pause:
                time.sleep(pause)

    def _request(self, work: _HostStep) -> Request:
        options = self._campaign.options
        return Request(
            self._step, self._index, frozenset(work.settled), options.allow_busy, options.allow_patch
        )

    def _take(self, report: Report, last_try: bool) -> None:
        work = self._open[report.host]
        if work.too_late and not isinstance(report.record, Ended):
            return
        match report.record:
            case Hello(boot, python):
                work.python = python
                work.too_late = self._later_boots.get(boot)
            case Found(gpus):
                self._take_gpus(work, gpus)
            case Result(gpu, replicate) as result:
                try:
                    rows = self._accepted_rows(result)
                except ValueError as error:
                    why = f"The node sent a result that cannot be stored: {error}."
                    work.refusal = HostError("malformed-record", why, "Run `fleet doctor` on this host.")
                else:
                    self._record(work, (gpu, replicate), report.diagnostics, rows=rows)
            case Failure(gpu, replicate) as failure:
                self._record(work, (gpu, replicate), report.diagnostics, failure=failure)
            case Ended(error):
                self._end(work, work.too_late or work.refusal or error, report.diagnostics, last_try)

    def _take_gpus(self, work: _HostStep, gpus: list[str]) -> None:
        """A GPU that this run has seen on the host, and that is now missing, fails its units."""
        name, ledger, journal = work.host.name, self._campaign.ledger, self._campaign.journal
        known = set(journal.found.get((name, self._index), ()))
        if not known.issuperset(gpus):
            # The newcomer may be a lost GPU that has got its name back.
            known = {gpu for gpu in known if not gpu.startswith(STAND_IN)}
        known |= {gpu for step in range(self._index) for gpu, _ in ledger.accounts[name, step].done if gpu}
        vanished = sorted(known.difference(gpus))
        journal.note_found(name, self._index, gpus + vanished)
        failure = HostError(
            "gpu-vanished",
            "The GPU was found earlier in this run, and the host no longer lists it.",
            "Check nvidia-smi and the kernel log there, and whether the provider moved the machine.",
        )
        for unit in [(gpu, number) for gpu in vanished for number in range(self._step.replicates)]:
            if unit not in work.settled:
                self._record(work, unit, "", failure=failure)

    def _accepted_rows(self, result: Result) -> list[Row]:
        """The rows as they will be stored: under the unit that was owed, whatever they say themselves."""
        table = self._step.probe.table
        has_gpu = "gpu_uuid" in TABLES[table].schema.names
        identity = {"gpu_uuid": result.gpu, "replicate": result.replicate} if has_gpu else {}
        rows = [{key: row[key] for key in row.keys() - PROVENANCE.keys()} | identity for row in result.rows]
        check_rows(table, rows)
        # One model is one file, so the unit lands whole or not at all.
        if len({row.get("model") for row in rows}) > 1:
            raise ValueError("its rows name several GPU models")
        for row in rows:
            if self._restarted and row.get("condition") == "baseline":
                row["condition"] = "restarted"
        return rows

    def _end(self, work: _HostStep, error: HostError | None, diagnostics: str, last_try: bool) -> None:
        campaign, name = self._campaign, work.host.name
        if error and not campaign.ledger.is_complete(campaign.plan.job, campaign.journal, name, self._index):
            if error.code in TRANSIENT and not last_try:
                campaign.emit(Notice(name, f"trying again: {error.message}"))
                return
            if WHOLE_HOST not in work.settled:
                self._record(work, WHOLE_HOST, diagnostics, failure=error)
            if work.python is None or work.too_late or error.code in BROKEN:
                campaign.held.add(name)
        del self._open[name]
        self._progress = replace(self._progress, hosts_done=self._progress.hosts_done + 1)

    def _record(
        self,
        work: _HostStep,
        unit: Unit,
        diagnostics: str,
        rows: list[Row] | None = None,
        failure: HostError | Failure | None = None,
    ) -> None:
        # A login banner is kept once, not with every result.
        news = diagnostics if failure or diagnostics != work.diagnostics else ""
        work.diagnostics = diagnostics
        work.settled.add(unit)
        self._campaign.recorder.record(
            work.host,
            self._index,
            unit,
            work.attempt,
            rows=rows,
            failure=failure,
            python=work.python,
            diagnostics=news or None,
        )
        counts = self._progress
        self._progress = replace(
            counts, succeeded=counts.succeeded + (not failure), failed=counts.failed + bool(failure)
        )
