"""One run of one schedule: begin or resume it, judge it, tell the hook, and set the next."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from fleet.api import campaigns
from fleet.campaign.cluster import expand_ray_hosts, ray_cluster
from fleet.campaign.environment import environment
from fleet.campaign.events import Event, OnEvent, RunStarted
from fleet.campaign.schedules import registry
from fleet.campaign.schedules.consent import to_be_restarted, within_consent
from fleet.campaign.schedules.hook import run_hook
from fleet.campaign.schedules.registry import Order, Outcome, Schedule, Underway
from fleet.campaign.state import RunState
from fleet.campaign.summary import RunSummary
from fleet.errors import FleetError, InputError
from fleet.records import Plan, ProbeStep

# A run that itself brings the controller down must not hold its schedule up for ever.
MAX_RESUMES = 3


@contextmanager
def planned(order: Order) -> Iterator[Plan]:
    """Today's plan, in the folder and with the visible GPUs of the shell that added the schedule."""
    if not Path(order.folder).is_dir():
        hint = "Add the schedule again from a folder that stays."
        raise InputError("no-folder", f"The schedule's folder {order.folder} is gone.", hint)
    confined = {} if order.visible_devices is None else {campaigns.VISIBLE_DEVICES: order.visible_devices}
    with chdir(order.folder), environment({**os.environ, **confined}), ExitStack() as stack:
        plan = campaigns.plan(
            order.job,
            order.hosts,
            inventory=order.inventory,
            limit=order.limit,
            replicates=order.replicates,
            options=order.options,
        )
        # Consent is for the nodes that are there, not for any that join the cluster later.
        if any(host.via == "ray" for host in to_be_restarted(plan)):
            stack.enter_context(ray_cluster(order.ray_address))
            plan = replace(plan, hosts=expand_ray_hosts(plan.hosts))
        yield plan


class ScheduledRun:
    """Use while holding the schedule's claim."""

    def __init__(self, schedule: Schedule, on_event: OnEvent | None) -> None:
        self.schedule = schedule
        self.on_event = on_event
        self.started_at = schedule.underway.started_at if schedule.underway else datetime.now(UTC)
        self.succeeded = 0
        self.spared: list[str] = []
        self.failures: list[str] = []

    def carry_out(self) -> Outcome | None:
        """None if the interrupted run is being resumed by hand. Only an interruption leaves it underway."""
        with self._noting_errors():
            if self.schedule.underway and RunState(self.schedule.underway.run_id).is_running():
                return None
            self._note(self._measure())
        run_id = self.schedule.underway.run_id if self.schedule.underway else None
        mismatches = []
        if run_id:
            with self._noting_errors():
                self._remember_moves(RunState(run_id))
                mismatches = self._mismatches(RunState(run_id))
        schedule = self.schedule
        now = datetime.now(UTC)
        outcome = Outcome(
            schedule.name,
            run_id,
            schedule.order.dataset,
            now,
            self.succeeded,
            (*self.failures,),
            (*mismatches,),
        )
        # The hook comes before the record: a crash between them repeats an alert instead of losing it.
        if schedule.hook and outcome.status != "ok":
            outcome = replace(outcome, hook_error=run_hook(schedule.hook, outcome, schedule.order.folder))
        due = schedule.timing.following(schedule.due or now, self.started_at, datetime.now(UTC))
        registry.update(replace(schedule, due=due, underway=None, last=outcome))
        return outcome

    def _measure(self) -> RunSummary:
        order = self.schedule.order
        with planned(order) as wanted:
            plan, self.spared = within_consent(wanted, self.schedule)
            if self.spared:
                self.failures.append(
                    f"[restart-not-agreed] {', '.join(self.spared)}: not restarted, being new or changed "
                    "since the schedule was added. To agree, remove the schedule and add it again."
                )
            if self.schedule.underway:
                return self._resume(self.schedule.underway, plan)
            return campaigns.run(
                plan,
                dataset=order.dataset,
                ssh_config=order.ssh_config,
                accept_new=order.accept_new,
                ray_address=order.ray_address,
                allow_busy=order.allow_busy,
                yes=True,
                on_event=self._watch,
            )

    def _resume(self, underway: Underway, today: Plan) -> RunSummary:
        hint = f"To finish it, use `fleet resume {underway.run_id}`."
        if underway.resumes >= MAX_RESUMES:
            raise FleetError("not-resumed", f"The run was interrupted {underway.resumes + 1} times.", hint)
        then = to_be_restarted(RunState(underway.run_id).plan())
        if {host.name for host in then} - {host.name for host in to_be_restarted(today)}:
            raise FleetError(
                "not-resumed", "The interrupted run would restart hosts that have since changed.", hint
            )
        self._save(replace(underway, resumes=underway.resumes + 1))
        return campaigns.resume(underway.run_id, dataset=self.schedule.order.dataset, on_event=self.on_event)

    def _watch(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._save(Underway(event.run_id, self.started_at))
        if self.on_event:
            self.on_event(event)

    def _save(self, underway: Underway) -> None:
        self.schedule = registry.update(replace(self.schedule, underway=underway))

    def _remember_moves(self, run: RunState) -> None:
        """A pod that came back on another port is there at the next run too."""
        journal = run.journal()
        moved = {host.name: host for host in self.schedule.moved}
        moved |= {host.name: now for host in run.plan().hosts if (now := journal.current(host)) != host}
        self.schedule = replace(self.schedule, moved=tuple(moved.values()))

    def _mismatches(self, run: RunState) -> list[str]:
        tables = {step.probe.table for step in run.plan().job.steps if isinstance(step, ProbeStep)}
        if "fingerprints" not in tables:
            return []
        from fleet.api.mismatches import mismatches

        return mismatches(run.run_id, self.schedule.order.dataset)

    def _note(self, summary: RunSummary) -> None:
        self.succeeded = summary.succeeded
        for failure in summary.failures:
            # The run saw a spared host without its `reboot` entry; the real cause is already noted.
            spared = self.spared if failure.code == "no-reboot-entry" else []
            if hosts := ", ".join(host for host in failure.hosts if host not in spared):
                self.failures.append(f"[{failure.code}] {hosts}: {failure.message} {failure.hint}".strip())
        if not summary.ok and not summary.failures:
            self.failures.append(f"[unfinished] {', '.join(summary.unfinished_hosts)}")

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """Nobody is watching: whatever goes wrong must reach the hook, and the other schedules must go on."""
        try:
            yield
        except FleetError as error:
            self.failures.append(f"[{error.code}] {error}")
        except Exception as error:
            self.failures.append(f"[unexpected] {type(error).__name__}: {error}")
