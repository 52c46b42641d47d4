"""One run of one schedule: begin or resume it, judge it, tell the hook, and set the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from fleet.campaign import runs
from fleet.campaign.events import Event, OnEvent, RunStarted
from fleet.campaign.progress.saved import SavedRun
from fleet.campaign.progress.summary import RunSummary
from fleet.campaign.progress.tally import Tally
from fleet.campaign.restart.consent import to_be_restarted
from fleet.dies.account import Account
from fleet.dies.following_up import follow_up
from fleet.dies.incidents import BUSY, Incident
from fleet.dies.judgement import Judgement, Question
from fleet.dies.measuring import Live
from fleet.dies.sightings import FINGERPRINTING, read_sighting
from fleet.errors import FleetError
from fleet.records import Plan, ProbeStep
from fleet.reports.metrics import write_metrics
from fleet.schedules import registry
from fleet.schedules.consent import within_consent
from fleet.schedules.hook import run_hook
from fleet.schedules.orders import options_of, planned
from fleet.schedules.registry import Outcome, Schedule, Underway
from fleet.store.dataset import Dataset

# A run that itself brings the controller down must not hold its schedule up for ever.
MAX_RESUMES = 3
# A GPU that is at work now and then is no news. One that can never be checked is.
BUSY_RUNS_TO_TELL = 3


class ScheduledRun:
    """Use while holding the schedule's claim."""

    def __init__(self, schedule: Schedule, on_event: OnEvent | None) -> None:
        self.schedule = schedule
        self.on_event = on_event
        self.started_at = schedule.underway.started_at if schedule.underway else datetime.now(UTC)
        self.succeeded = 0
        self.spared: list[str] = []
        self.failures: list[str] = []
        # The hosts and error codes that `failures` tells of.
        self.noted: set[tuple[str | None, str | None]] = set()
        self.skipped: list[str] = []
        # For each GPU that was busy, the line that says so.
        self.busy: dict[str, str] = {}
        self.judgement: Judgement | None = None

    def carry_out(self) -> Outcome | None:
        """None if the interrupted run is being resumed by hand. Only an interruption leaves it underway."""
        with self._noting_errors():
            if self.schedule.underway and SavedRun(self.schedule.underway.run_id).is_running():
                return None
            self._note(self._measure())
        if self.schedule.underway:
            with self._noting_errors():
                self._judge(SavedRun(self.schedule.underway.run_id))
        schedule, outcome = self.schedule, self._outcome(self.busy)
        if schedule.metrics:
            with self._noting_errors():
                path, judgements = (
                    Path(schedule.order.folder, schedule.metrics),
                    list(filter(None, [self.judgement])),
                )
                write_metrics(path, schedule.name, outcome.exit_status, outcome.incidents, judgements)
            outcome = self._outcome(self.busy)
        streaks = {gpu: schedule.busy.get(gpu, 0) + 1 for gpu in self.busy}
        told = self._outcome(
            {gpu: line for gpu, line in self.busy.items() if streaks[gpu] >= BUSY_RUNS_TO_TELL}
        )
        # The hook comes before the record: a crash between them repeats an alert instead of losing it.
        if schedule.hook and told.status != "ok":
            outcome = replace(outcome, hook_error=run_hook(schedule.hook, told, schedule.order.folder))
        now = datetime.now(UTC)
        due = schedule.timing.following(schedule.due or now, self.started_at, now)
        registry.update(replace(schedule, due=due, underway=None, last=outcome, busy=streaks))
        return outcome

    def _outcome(self, busy: dict[str, str]) -> Outcome:
        """Of the GPUs that were busy, it names only these."""
        news = self.judgement.news if self.judgement else []
        incidents = [each for each in news if each.cause != BUSY or _gpu(each.host, each.gpu_uuid) in busy]
        doubts = [
            e for e in incidents if e.status and not _is_mismatch(e) and (e.host, e.cause) not in self.noted
        ]
        return Outcome(
            self.schedule.name,
            self.schedule.underway.run_id if self.schedule.underway else None,
            self.schedule.order.dataset,
            datetime.now(UTC),
            self.succeeded,
            failures=(
                *self.failures,
                *busy.values(),
                *(f"[{e.kind}] {e.message}" for e in doubts if e.cause != BUSY),
            ),
            mismatches=tuple({each.message: None for each in incidents if _is_mismatch(each)}),
            incidents=tuple(incidents),
            skipped=tuple(self.skipped),
            lacks_results=bool(self.failures or self.busy),
        )

    def _measure(self) -> RunSummary:
        order = self.schedule.order
        plan, self.spared = within_consent(planned(order), self.schedule)
        if self.spared:
            self.failures.append(
                f"[restart-not-agreed] {', '.join(self.spared)}: not restarted, being new or changed "
                "since the schedule was added. To agree, remove the schedule and add it again."
            )
        if self.schedule.underway:
            return self._resume(self.schedule.underway, plan)
        return runs.run(plan, Dataset(order.dataset), options_of(order), yes=True, on_event=self._watch)

    def _resume(self, underway: Underway, today: Plan) -> RunSummary:
        hint = f"To finish it, use `fleet resume {underway.run_id}`."
        if underway.resumes >= MAX_RESUMES:
            raise FleetError("not-resumed", f"The run was interrupted {underway.resumes + 1} times.", hint)
        then = to_be_restarted(SavedRun(underway.run_id).plan())
        if {host.name for host in then} - {host.name for host in to_be_restarted(today)}:
            raise FleetError(
                "not-resumed", "The interrupted run would restart hosts that have since changed.", hint
            )
        self._save(replace(underway, resumes=underway.resumes + 1))
        return runs.resume(underway.run_id, Dataset(self.schedule.order.dataset), on_event=self.on_event)

    def _watch(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._save(Underway(event.run_id, self.started_at))
        if self.on_event:
            self.on_event(event)

    def _save(self, underway: Underway) -> None:
        self.schedule = registry.update(replace(self.schedule, underway=underway))

    def _note(self, summary: RunSummary) -> None:
        self.succeeded = summary.succeeded
        for failure in (each for each in summary.failures if each.code != BUSY):
            self.noted |= {(host, failure.code) for host in failure.hosts}
            # The run saw a spared host without its `reboot` entry; the real cause is already noted.
            spared = self.spared if failure.code == "no-reboot-entry" else []
            if hosts := ", ".join(host for host in failure.hosts if host not in spared):
                self.failures.append(f"[{failure.code}] {hosts}: {failure.message} {failure.hint}".strip())
        if not summary.ok and not summary.failures:
            self.failures.append(f"[unfinished] {', '.join(summary.unfinished_hosts)}")

    def _judge(self, run: SavedRun) -> None:
        plan, journal, store = run.plan(), run.journal(), Dataset(self.schedule.order.dataset)
        hosts = [journal.current(host) for host in plan.hosts]
        # A pod that came back on another port is there at the next run too.
        moved = [
            *self.schedule.moved,
            *(now for now, then in zip(hosts, plan.hosts, strict=True) if now != then),
        ]
        self.schedule = replace(self.schedule, moved=tuple({host.name: host for host in moved}.values()))
        if not any(
            isinstance(step, ProbeStep) and step.probe.name in FINGERPRINTING for step in plan.job.steps
        ):
            for each in (each for each in Tally.read(store, run.run_id).failures() if each.code == BUSY):
                self.busy[_gpu(each.host, each.gpu)] = f"[{BUSY}] {each.host}: {each.message} {each.hint}"
            return
        account = Account(store)
        question = Question(
            "on enrolled hosts", raises_suspects_once=True, standing_since=self.schedule.added_at
        )
        live = Live(store.address, hosts, options_of(self.schedule.order), on_event=self.on_event)
        self.judgement = follow_up(account, read_sighting(store, run.run_id), question, live)
        for incident in (each for each in self.judgement.incidents if each.cause == BUSY):
            self.busy[_gpu(incident.host, incident.gpu_uuid)] = f"[{BUSY}] {incident.message}"
        account.keep(self.judgement)
        self.skipped = [each.message for each in account.history.skipped]

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """Nobody is watching: whatever goes wrong must reach the hook, and the other schedules must go on."""
        try:
            yield
        except FleetError as error:
            self.failures.append(f"[{error.code}] {error}")
        except Exception as error:
            self.failures.append(f"[unexpected] {type(error).__name__}: {error}")


def _gpu(host: str | None, uuid: str | None) -> str:
    return f"{host} {uuid}"


def _is_mismatch(incident: Incident) -> bool:
    return incident.status == 1 or incident.kind == "suspect"
