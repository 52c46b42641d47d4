"""fleet run, resume and status."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

import fleet
from fleet.campaign import DEFAULT_FANOUT
from fleet.cli import options as shared
from fleet.cli.output import Exit, print_json
from fleet.cli.progress import live_progress, print_plan, print_runs, print_summary
from fleet.cli.prompts import confirm_keys, confirm_restart
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.text import plain

if TYPE_CHECKING:
    from fleet.campaign.progress.summary import RunSummary

commands = typer.Typer()

RunId = Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: the dataset's latest run.")]
AllowPatch = Annotated[
    bool, typer.Option("--allow-patch", help="Run patched kernels on hosts marked `owned`.")
]
FANOUT = typer.Option("--fanout", metavar="N", help="How many hosts to probe at once.")


@commands.command()
def run(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A built-in job, such as active, or a job file.")],
    hosts: shared.Hosts = None,
    inventory: shared.Inventory = None,
    limit: shared.Limit = None,
    replicates: Annotated[
        int | None, typer.Option("--replicates", metavar="N", help="Fresh processes for each GPU and step.")
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option("--option", metavar="KEY=VALUE", help="Set a probe's option. Repeatable."),
    ] = None,
    dataset: shared.Dataset = DEFAULT_DATASET,
    ssh_config: shared.SshConfig = None,
    accept_new: shared.AcceptNew = False,
    ray_address: shared.RayAddress = None,
    ray: shared.Ray = None,
    fanout: Annotated[int, FANOUT] = DEFAULT_FANOUT,
    allow_busy: shared.AllowBusy = False,
    allow_patch: AllowPatch = False,
    dry_run: shared.DryRun = False,
    yes: shared.Yes = False,
    json: shared.Json = False,
) -> None:
    """Run a job on some hosts, or on this machine, and store the results."""
    plan = fleet.plan(
        job,
        hosts or (),
        inventory=inventory,
        limit=limit,
        replicates=replicates,
        options=shared.probe_options(option),
    )
    if dry_run:
        if json:
            from fleet.api.campaigns import routes

            print_json({**plain(plan), "routes": routes(plan, ssh_config=ssh_config)})
        else:
            print_plan(plan, ssh_config=ssh_config)
        return
    with live_progress(dataset) as progress:
        summary = fleet.run(
            plan,
            dataset=dataset,
            ssh_config=ssh_config,
            accept_new=accept_new,
            ray_address=ray_address,
            use_ray=ray,
            fanout=fanout,
            allow_busy=allow_busy,
            allow_patch=allow_patch,
            yes=yes,
            confirm_restart=partial(confirm_restart, ssh_config=ssh_config),
            confirm_keys=confirm_keys(),
            on_event=progress,
        )
    _finish(summary, json)


@commands.command()
def resume(
    run: RunId = None,
    dataset: shared.Dataset = DEFAULT_DATASET,
    ssh_config: shared.SshConfig = None,
    accept_new: shared.AcceptNew = False,
    ray_address: shared.RayAddress = None,
    ray: shared.Ray = None,
    fanout: Annotated[int | None, FANOUT] = None,
    allow_busy: shared.AllowBusy = False,
    allow_patch: AllowPatch = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Also restart hosts whose route has changed.")
    ] = False,
    json: shared.Json = False,
) -> None:
    """Finish the units of a run that have no result. The run's own options still hold."""
    with live_progress(dataset) as progress:
        summary = fleet.resume(
            run,
            dataset=dataset,
            ssh_config=ssh_config,
            accept_new=accept_new,
            ray_address=ray_address,
            use_ray=ray,
            fanout=fanout,
            allow_busy=allow_busy,
            allow_patch=allow_patch,
            yes=yes,
            confirm_keys=confirm_keys(),
            on_event=progress,
        )
    _finish(summary, json)


@commands.command()
def status(
    run: RunId = None,
    every: Annotated[
        bool, typer.Option("--all", help="List every run of the dataset, oldest first.")
    ] = False,
    dataset: shared.Dataset = DEFAULT_DATASET,
    json: shared.Json = False,
) -> None:
    """Show a run's progress and failures."""
    if not every:
        _finish(fleet.status(run, dataset=dataset), json)
    if run:
        raise InputError("bad-option", "--all lists every run, so it takes no RUN.", "Give one or the other.")
    summaries = fleet.list_runs(dataset=dataset)
    if json:
        print_json({"runs": summaries})
    else:
        print_runs(summaries)


def _finish(summary: "RunSummary", json: bool) -> None:
    (print_json if json else print_summary)(summary)
    is_well = summary.ok or (summary.state == "running" and not summary.failed)
    raise typer.Exit(Exit.DONE if is_well else Exit.SOME_FAILED)
