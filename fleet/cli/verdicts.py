"""fleet enroll, verify, identify, census and calibrate."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import fleet
from fleet.cli import dies
from fleet.cli import options as shared
from fleet.cli.output import Exit, print_json
from fleet.cli.progress import live_progress
from fleet.cli.prompts import confirm_keys
from fleet.locations import DEFAULT_DATASET

if TYPE_CHECKING:
    from fleet.dies.answers import Answer

commands = typer.Typer()

Runs = Annotated[
    list[str] | None, Option("--run", metavar="RUN", help="Use this stored run, or latest. Repeatable.")
]
Enrolment = Annotated[
    Path | None, Option("--enrolment", "--enrollment", metavar="FILE", help="Dies from `fleet dies export`.")
]
Html = Annotated[Path | None, Option("--html", metavar="FILE", help="Also write the evidence as a page.")]
Metrics = Annotated[
    Path | None, Option("--metrics", metavar="FILE", help="Also write the result in Prometheus' text format.")
]
_COMMON = {
    "hosts": (shared.Hosts, None),
    "inventory": (shared.Inventory, None),
    "limit": (shared.Limit, None),
    "run": (Runs, None),
    "dataset": (shared.Dataset, DEFAULT_DATASET),
    "ssh_config": (shared.SshConfig, None),
    "accept_new": (shared.AcceptNew, False),
    "ray_address": (shared.RayAddress, None),
    "use_ray": (shared.Ray, None),
    "allow_busy": (shared.AllowBusy, False),
    "metrics": (Metrics, None),
    "json": (shared.Json, False),
}


def verdict_command(ask: Callable[..., "Answer"]) -> Callable[..., None]:
    """Gives a command the options that say which GPUs are meant, in place of its `**gpus`."""

    @wraps(ask)
    def command(hosts: list[str] | None, json: bool, **given: Any) -> None:
        with live_progress(given["dataset"]) as progress:
            answer = ask(hosts=hosts or (), confirm_keys=confirm_keys(), on_event=progress, **given)
        if json:
            print_json(answer.to_dict())
        else:
            from fleet.reports.terminal import print_report

            print_report(answer.summary())
        raise typer.Exit(answer.exit_status)

    own = list(signature(ask).parameters.values())[:-1]
    common = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation, default=default)
        for name, (annotation, default) in _COMMON.items()
    ]
    command.__signature__ = signature(ask).replace(parameters=[*own, *common], return_annotation=None)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in [*own, *common]}
    return commands.command()(command)


@verdict_command
def enroll(
    label: Annotated[
        str | None, Option(metavar="NAME", help="A name for the die; several are numbered.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Put the dies on the watch list.")] = False,
    replace: Annotated[
        bool,
        Option("--replace", help="Accept swapped cards, and retire the dies that these hosts have lost."),
    ] = False,
    **gpus: Any,
) -> "Answer":
    """Keep a template of each GPU's die, to check GPUs against later."""
    return fleet.enroll(label=label, watch=watch, replace=replace, **gpus)


@verdict_command
def verify(
    die: Annotated[
        str | None, Option("--die", metavar="DIE", help="Ask whether this die is among the GPUs.")
    ] = None,
    enrolment: Enrolment = None,
    html: Html = None,
    **gpus: Any,
) -> "Answer":
    """Is each GPU the die that was enrolled? Exit 0 yes, 1 no, 3 not all measured, 4 in doubt."""
    return fleet.verify(die=die, enrolment=enrolment, html=html, **gpus)


@verdict_command
def identify(enrolment: Enrolment = None, html: Html = None, **gpus: Any) -> "Answer":
    """Which enrolled die is each GPU? Exits as verify does."""
    return fleet.identify(enrolment=enrolment, html=html, **gpus)


@verdict_command
def census(enrolment: Enrolment = None, html: Html = None, **gpus: Any) -> "Answer":
    """How many dies stand behind these GPUs? Exit 1 on a duplicate, a swap or a watched die."""
    return fleet.census(enrolment=enrolment, html=html, **gpus)


@commands.command()
def calibrate(
    run: Runs = None,
    reset: Annotated[bool, Option("--reset", help="Withdraw the dataset's own calibrations.")] = False,
    dry_run: shared.DryRun = False,
    dataset: shared.Dataset = DEFAULT_DATASET,
    json: shared.Json = False,
) -> None:
    """Fit thresholds and error rates for a GPU model from your own dies."""
    from fleet.reports.terminal import print_report
    from fleet.reports.verdicts import calibration_report

    outcomes = fleet.calibrate(run=run, dry_run=dry_run, reset=reset, dataset=dataset)
    print_json({"models": outcomes}) if json else print_report(calibration_report(outcomes, dry_run, reset))
    raise typer.Exit(Exit.DONE if reset or any(each.calibration for each in outcomes) else Exit.NEGATIVE)


commands.add_typer(dies.commands, name="dies")
