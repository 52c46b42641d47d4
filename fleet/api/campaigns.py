"""Plan, run, resume and inspect campaigns."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from fleet.campaign import DEFAULT_FANOUT
from fleet.campaign.cluster import expand_ray_hosts, ray_cluster
from fleet.campaign.engine import drive
from fleet.campaign.environment import environment
from fleet.campaign.events import Event, OnEvent
from fleet.campaign.ledger import Ledger
from fleet.campaign.state import Options, RunState, saved_runs
from fleet.campaign.summary import RunSummary, summarise
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.planning.hosts import select_hosts
from fleet.planning.jobs import load_job
from fleet.records import Plan, RebootStep
from fleet.store.dataset import Dataset, new_run_id
from fleet.transport.bundle import builtin_probes, read_probe
from fleet.transport.connect import ConfirmKeys

MAX_FANOUT = 4096
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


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
        load_job(job, builtin_probes(), read_probe, replicates=replicates, options=options),
        select_hosts(hosts, Path(inventory) if inventory else None, limit),
    )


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
    use_ray: bool = True,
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
    With `use_ray=False` the hosts are visited from this process's own threads.
    """
    if not isinstance(job, Plan):
        job = plan(job, hosts, inventory=inventory, limit=limit, replicates=replicates, options=options)
    elif hosts or inventory or limit or replicates or options:
        raise InputError(
            "bad-option", "A plan already has its hosts and options.", "Give them to `fleet.plan`."
        )
    check_ssh_config(ssh_config)
    store = Dataset(dataset)
    on_ray_nodes = any(host.via == "ray" for host in job.hosts)
    saved = Options(
        dataset=store.location,
        folder=str(Path.cwd()),
        visible_devices=os.environ.get(VISIBLE_DEVICES),
        ssh_config=str(Path(ssh_config).absolute()) if ssh_config else None,
        accept_new=accept_new,
        ray_address=ray_address,
        use_ray=use_ray or on_ray_nodes,
        allow_busy=allow_busy,
        allow_patch=allow_patch,
        fanout=_checked_fanout(fanout),
    )
    with ExitStack() as stack:
        # A cluster that cannot be joined should leave no run behind.
        if on_ray_nodes or (use_ray and ray_address):
            stack.enter_context(ray_cluster(ray_address))
            job = replace(job, hosts=expand_ray_hosts(job.hosts))
        get_consent(job, yes, confirm_restart)
        state = RunState(new_run_id())
        stack.enter_context(store.writing(state.run_id))
        stack.enter_context(state.driving())
        state.create(job, saved)
        return drive(state, saved, store, confirm_keys, on_event or _ignore, resuming=False)


def resume(
    run: str | None = None,
    *,
    dataset: str | Path = DEFAULT_DATASET,
    ssh_config: str | Path | None = None,
    accept_new: bool = False,
    ray_address: str | None = None,
    fanout: int | None = None,
    allow_busy: bool = False,
    allow_patch: bool = False,
    confirm_keys: ConfirmKeys | None = None,
    on_event: OnEvent | None = None,
) -> RunSummary:
    """Finish the units of a run (by default the latest) that have no result.

    The run's own options and its consent to restart hosts still hold. Options given here add to them.
    """
    store = Dataset(dataset)
    run_id, state = _find_run(store, run)
    if state is None:
        raise InputError(
            "no-plan",
            f"This machine has no plan for {run_id}: a plan stays with the user and machine that made it.",
            "Resume it there, or start a new run.",
        )
    saved = state.options()
    options = replace(
        saved,
        ssh_config=str(Path(ssh_config).absolute()) if ssh_config else saved.ssh_config,
        accept_new=accept_new or saved.accept_new,
        ray_address=ray_address or saved.ray_address,
        fanout=saved.fanout if fanout is None else _checked_fanout(fanout),
        allow_busy=allow_busy or saved.allow_busy,
        allow_patch=allow_patch or saved.allow_patch,
    )
    # A run confined to some of this machine's GPUs stays so, whichever shell resumes it.
    confined = {} if saved.visible_devices is None else {VISIBLE_DEVICES: saved.visible_devices}
    with state.driving(), store.writing(run_id), environment({**os.environ, **confined}):
        return drive(state, options, store, confirm_keys, on_event or _ignore, resuming=True)


def status(run: str | None = None, *, dataset: str | Path = DEFAULT_DATASET) -> RunSummary:
    """Progress and failures of a run (by default the latest), also while it is going on."""
    store = Dataset(dataset)
    run_id, state = _find_run(store, run)
    running = state is not None and state.is_running()
    ledger = Ledger.read(store, run_id)
    saved = (state.plan(), state.journal()) if state else None
    if saved:
        for host, index, unit in ledger.unlisted_results(store, run_id, saved[0].job):
            ledger.accounts[host, index].done.add(unit)
    return summarise(run_id, store.location, ledger, saved, running)


def _ignore(event: Event) -> None:
    pass


def _checked_fanout(fanout: int) -> int:
    if not 1 <= fanout <= MAX_FANOUT:
        raise InputError("bad-option", f"The fan-out is {fanout}.", f"Give a number from 1 to {MAX_FANOUT}.")
    return fanout


def check_ssh_config(path: str | Path | None) -> None:
    if path and not Path(path).exists():
        raise InputError("bad-option", f"There is no SSH configuration at {path}.", "Check --ssh-config.")


def get_consent(planned: Plan, yes: bool, confirm: Callable[[Plan], bool] | None) -> None:
    if not any(isinstance(step, RebootStep) for step in planned.job.steps):
        return
    count = sum(host.reboot is not None for host in planned.hosts)
    if not count:
        raise InputError(
            "no-reboot-entry",
            f"The job {planned.job.name} restarts hosts, but no host has a `reboot` entry.",
            'In an inventory, give each host one, such as `reboot: {remote: "sudo systemctl reboot"}`.',
        )
    if not yes and not (confirm and confirm(planned)):
        raise InputError(
            "restart-not-confirmed",
            f"The job {planned.job.name} would restart hosts ({count}). Nothing was done.",
            "See the plan with --dry-run, and confirm it with --yes.",
        )


def _find_run(store: Dataset, wanted: str | None) -> tuple[str, RunState | None]:
    """A campaign of this dataset, even one that stored nothing, and its state if that is here."""
    stored = [run_id for run_id in store.runs() if not run_id.startswith("import-")]
    states = {state.run_id: state for state in saved_runs()}
    for run_id in [wanted] if wanted else sorted({*stored, *states}, reverse=True):
        if run_id in stored or (run_id in states and states[run_id].options().dataset == store.location):
            return run_id, states.get(run_id)
    what = f"run {wanted}" if wanted else "campaign"
    hint = f"Its latest run is {stored[-1]}." if stored else "Check --dataset, or start one with `fleet run`."
    raise InputError("no-run", f"The dataset {store.location} has no {what}.", hint)
