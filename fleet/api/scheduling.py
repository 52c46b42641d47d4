"""Timed and repeated runs."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from fleet.campaign.events import OnEvent
from fleet.campaign.schedules import registry
from fleet.campaign.schedules.registry import Order, Outcome, Schedule
from fleet.campaign.schedules.timing import read_timing
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.records import Plan

POLL_SECONDS = 1


def add_schedule(
    job: str | Path,
    hosts: Sequence[str] = (),
    *,
    every: str | None = None,
    at: str | None = None,
    cron: str | None = None,
    timezone: str | None = None,
    name: str | None = None,
    hook: str | None = None,
    inventory: str | Path | None = None,
    limit: str | None = None,
    replicates: int | None = None,
    options: Mapping[str, str] | None = None,
    dataset: str | Path = DEFAULT_DATASET,
    ssh_config: str | Path | None = None,
    accept_new: bool = False,
    ray_address: str | None = None,
    allow_busy: bool = False,
    yes: bool = False,
    confirm_restart: Callable[[Plan], bool] | None = None,
    dry_run: bool = False,
) -> Schedule:
    """Save a schedule for `tick` or `serve` to run. Give one of `every`, `at` and `cron`.

    A job that restarts hosts needs `yes` or `confirm_restart` now. That consent covers these hosts, at these
    addresses and with these commands. `hook` is a shell command, run after a failure or a mismatch.
    """
    # Imported here: most ticks find nothing due, and should not pay for Parquet.
    from fleet.api import campaigns
    from fleet.api.scheduled_run import planned
    from fleet.campaign.schedules.consent import consent_for
    from fleet.store.addresses import has_credentials
    from fleet.store.dataset import Dataset

    now = datetime.now(UTC)
    timing, due = read_timing(every, at, cron, timezone, now)
    campaigns.check_ssh_config(ssh_config)
    if has_credentials(dataset):
        raise InputError(
            "bad-schedule",
            "A schedule saves no credentials, so its runs could not use those in the dataset's URI.",
            "Put them in the AWS credentials file, or in the environment of `tick` or `serve`.",
        )
    order = Order(
        folder=str(Path.cwd()),
        job=str(job),
        hosts=(hosts,) if isinstance(hosts, str) else tuple(hosts),
        inventory=None if inventory is None else str(inventory),
        limit=limit,
        replicates=replicates,
        options={key: str(value) for key, value in (options or {}).items()},
        dataset=Dataset(dataset).location,
        ssh_config=None if ssh_config is None else str(ssh_config),
        accept_new=accept_new,
        ray_address=ray_address,
        allow_busy=allow_busy,
        visible_devices=os.environ.get(campaigns.VISIBLE_DEVICES),
    )
    if order.inventory and Path(order.inventory).exists() and not Path(order.inventory).is_file():
        raise InputError(
            "bad-schedule", f"Each run reads the inventory again, so {inventory} must be a file."
        )
    with planned(order) as plan:
        campaigns.get_consent(plan, yes or dry_run, confirm_restart)
    schedule = Schedule(name or plan.job.name, now, timing, order, hook, consent_for(plan, order), due)
    return schedule if dry_run else registry.create(schedule, name)


def list_schedules() -> list[Schedule]:
    return [schedule for name in registry.saved_names() if (schedule := registry.look_up(name))]


def remove_schedule(name: str) -> None:
    """A run that is going on finishes, and no other begins."""
    registry.remove(name)


def tick(
    *, on_event: OnEvent | None = None, on_outcome: Callable[[Outcome], None] | None = None
) -> list[Outcome]:
    """Run each schedule that is due, one after another, but for those that another process is running.

    The process's working folder is the schedule's own for the length of a run.
    """
    outcomes = []
    for outcome in _run_due(on_event, set()):
        outcomes.append(outcome)
        if on_outcome:
            on_outcome(outcome)
    return outcomes


def serve(
    *,
    stop: threading.Event | None = None,
    on_event: OnEvent | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> None:
    """Tick until `stop` is set. Schedules may be added and removed meanwhile."""
    stop = stop or threading.Event()
    damaged: set[str] = set()
    while not stop.is_set():
        for outcome in _run_due(on_event, damaged):
            if on_outcome:
                on_outcome(outcome)
        stop.wait(POLL_SECONDS)


def _run_due(on_event: OnEvent | None, damaged: set[str]) -> Iterator[Outcome]:
    """A schedule that cannot be read is reported once, and joins `damaged`."""
    for name in registry.saved_names():
        try:
            outcome = _run_if_due(name, on_event)
        except InputError as error:
            failure = Outcome(name, None, "", datetime.now(UTC), failures=(f"[{error.code}] {error}",))
            outcome = None if name in damaged else failure
            damaged.add(name)
        if outcome:
            yield outcome


def _run_if_due(name: str, on_event: OnEvent | None) -> Outcome | None:
    # A look first, which takes no claim: `list` would show a claim as a run.
    if not _is_due(registry.look_up(name)):
        return None
    with registry.claim(name) as schedule:
        if not schedule or not _is_due(schedule):
            return None
        from fleet.api.scheduled_run import ScheduledRun

        return ScheduledRun(schedule, on_event).carry_out()


def _is_due(schedule: Schedule | None) -> bool:
    return bool(schedule and schedule.due and (schedule.underway or schedule.due <= datetime.now(UTC)))
