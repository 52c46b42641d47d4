"""Plan, run, resume and inspect campaigns."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fleet.campaign import DEFAULT_FANOUT, runs
from fleet.campaign.events import OnEvent
from fleet.campaign.fanout import routes_of
from fleet.campaign.options import Options
from fleet.campaign.progress.summary import RunSummary
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.planning.hosts import select_hosts
from fleet.planning.jobs import load_job
from fleet.records import Plan
from fleet.transport.bundle import builtin_probes
from fleet.transport.connect import ConfirmKeys, Route


def plan(
    job: str | Path,
    hosts: Sequence[str] = (),
    *,
    inventory: str | Path | None = None,
    limit: str | None = None,
    replicates: int | None = None,
    options: Mapping[str, str] | None = None,
) -> Plan:
    """What `run` would do. It contacts nothing."""
    return Plan(
        load_job(job, builtin_probes(), replicates=replicates, options=options),
        select_hosts(hosts, Path(inventory) if inventory else None, limit),
    )


def routes(plan: Plan, *, ssh_config: str | Path | None = None) -> dict[str, Route]:
    """Which way each host goes. It contacts nothing."""
    return routes_of(plan.hosts, Options(ssh_config))


def run(
    job: str | Path | Plan,
    hosts: Sequence[str] = (),
    *,
    inventory: str | Path | None = None,
    limit: str | None = None,
    replicates: int | None = None,
    options: Mapping[str, str] | None = None,
    dataset: str | Path = DEFAULT_DATASET,
    ssh_config: str | Path | None = None,
    accept_new: bool = False,
    ray_address: str | None = None,
    use_ray: bool | None = None,
    fanout: int = DEFAULT_FANOUT,
    allow_busy: bool = False,
    allow_patch: bool = False,
    yes: bool = False,
    confirm_restart: Callable[[Plan], bool] | None = None,
    confirm_keys: ConfirmKeys | None = None,
    on_event: OnEvent | None = None,
) -> RunSummary:
    """Run a job on the hosts and store its results. Failed hosts and GPUs are in the summary, not raised.

    A job that restarts hosts needs `yes`, or a `confirm_restart` that returns True for the plan.
    `use_ray` says whether Ray's workers reach the hosts. By default they do only where that pays.
    """
    if not isinstance(job, Plan):
        job = plan(job, hosts, inventory=inventory, limit=limit, replicates=replicates, options=options)
    elif hosts or inventory or limit or replicates or options:
        raise InputError(
            "bad-option", "A plan already has its hosts and options.", "Give them to `fleet.plan`."
        )
    return runs.run(
        job,
        dataset,
        Options(ssh_config, accept_new, ray_address, use_ray, fanout, allow_busy, allow_patch),
        yes=yes,
        confirm_restart=confirm_restart,
        confirm_keys=confirm_keys,
        on_event=on_event,
    )


def resume(
    run: str | None = None,
    *,
    dataset: str | Path = DEFAULT_DATASET,
    ssh_config: str | Path | None = None,
    accept_new: bool = False,
    ray_address: str | None = None,
    use_ray: bool | None = None,
    fanout: int | None = None,
    allow_busy: bool = False,
    allow_patch: bool = False,
    yes: bool = False,
    confirm_keys: ConfirmKeys | None = None,
    on_event: OnEvent | None = None,
) -> RunSummary:
    """Finish the units of a run (by default the latest) that have no result.

    The run's own options and its consent to restart hosts still hold. Options given here add to them.
    `yes` agrees to restarts whose route has changed since.
    """
    given: dict[str, Any] = {
        "ssh_config": Path(ssh_config).expanduser().absolute() if ssh_config else None,
        "accept_new": accept_new or None,
        "ray_address": ray_address,
        "use_ray": use_ray,
        "fanout": fanout,
        "allow_busy": allow_busy or None,
        "allow_patch": allow_patch or None,
    }
    changed = {name: value for name, value in given.items() if value is not None}
    return runs.resume(
        run, runs.opened(dataset), confirm_keys=confirm_keys, on_event=on_event, yes=yes, **changed
    )


def status(run: str | None = None, *, dataset: str | Path = DEFAULT_DATASET) -> RunSummary:
    """Progress and failures of a run (by default the latest), also while it is going on."""
    return runs.status(run, runs.opened(dataset))


def list_runs(*, dataset: str | Path = DEFAULT_DATASET) -> list[RunSummary]:
    """The status of every campaign in the dataset, oldest first."""
    return runs.all_runs(runs.opened(dataset))
