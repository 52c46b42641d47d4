"""fleet enroll, verify, identify, census, calibrate and dies."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import fleet
from fleet.cli import options as shared
from fleet.cli.output import Exit, print_json
from fleet.cli.progress import failure_line, live_progress
from fleet.cli.prompts import confirm_keys
from fleet.locations import DEFAULT_DATASET
from fleet.text import plain, printable

if TYPE_CHECKING:
    from fleet.api.sittings import Answer
    from fleet.reports.document import Report

commands = typer.Typer()

Runs = Annotated[
    list[str] | None, Option("--run", metavar="RUN", help="Use this stored run, or latest. Repeatable.")
]
Enrolment = Annotated[
    Path | None, Option("--enrolment", "--enrollment", metavar="FILE", help="Dies from `fleet dies export`.")
]
_STATUS = {"same": Exit.DONE, "different": Exit.NEGATIVE, "inconclusive": Exit.INCONCLUSIVE}
_COMMON = {
    "hosts": (shared.Hosts, None),
    "inventory": (shared.Inventory, None),
    "limit": (shared.Limit, None),
    "run": (Runs, None),
    "dataset": (shared.Dataset, DEFAULT_DATASET),
    "ssh_config": (shared.SshConfig, None),
    "accept_new": (shared.AcceptNew, False),
    "ray_address": (shared.RayAddress, None),
    "allow_busy": (shared.AllowBusy, False),
    "json": (shared.Json, False),
}
Outcome = tuple["Answer", "Report", Exit]


def verdict_command(ask: Callable[..., Outcome]) -> Callable[..., None]:
    """Gives a command the options that say which GPUs are meant, in place of its `**gpus`."""

    @wraps(ask)
    def command(hosts: list[str] | None, json: bool, **given: Any) -> None:
        with live_progress(given["dataset"]) as progress:
            answer, report, status = ask(
                hosts=hosts or (), confirm_keys=confirm_keys(), on_event=progress, **given
            )
        if json:
            document = plain(answer)
            print_json(document.pop("census", {}) | document)
        else:
            _print(answer, report)
        raise typer.Exit(Exit.SOME_FAILED if answer.failures and status != Exit.NEGATIVE else status)

    own = list(signature(ask).parameters.values())[:-1]
    common = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation, default=default)
        for name, (annotation, default) in _COMMON.items()
    ]
    command.__signature__ = signature(ask).replace(parameters=[*own, *common], return_annotation=None)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in [*own, *common]}
    return commands.command()(command)


def _print(answer: "Answer", report: "Report") -> None:
    from fleet.reports.document import Finding, by_urgency
    from fleet.reports.terminal import print_report

    replay = [Finding("warning", "replay", "These fingerprints were replayed from recordings, not measured.")]
    failed = [Finding("warning", "failed", failure_line(failure)) for failure in answer.failures]
    findings = by_urgency([*report.findings, *failed])
    print_report(replace(report, findings=[*replay * answer.replayed, *findings]))


@verdict_command
def enroll(
    label: Annotated[
        str | None, Option(metavar="NAME", help="A name for the die; several are numbered.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Put the dies on the watch list.")] = False,
    **gpus: Any,
) -> Outcome:
    """Keep a template of each GPU's die, to check GPUs against later."""
    from fleet.reports.verdicts import enrolment_report

    answer = fleet.enroll(label=label, watch=watch, **gpus)
    refused = any(gpu.die_id is None for gpu in answer.gpus)
    return answer, enrolment_report(answer.gpus), Exit.SOME_FAILED if refused else Exit.DONE


@verdict_command
def verify(
    die: Annotated[
        str | None, Option("--die", metavar="DIE", help="Ask whether this die is among the GPUs.")
    ] = None,
    enrolment: Enrolment = None,
    **gpus: Any,
) -> Outcome:
    """Is each GPU the die that was enrolled? Exit 0 same, 1 different, 4 inconclusive."""
    from fleet.reports.verdicts import checks_report

    answer = fleet.verify(die=die, enrolment=enrolment, **gpus)
    return answer, checks_report(f"Verdict: {answer.verdict}", answer), _STATUS[answer.verdict]


@verdict_command
def identify(enrolment: Enrolment = None, **gpus: Any) -> Outcome:
    """Which enrolled die is each GPU? Exit 0 all known, 1 some unknown, 4 inconclusive."""
    from fleet.reports.verdicts import checks_report

    answer = fleet.identify(enrolment=enrolment, **gpus)
    return answer, checks_report("Identification", answer), _STATUS[answer.verdict]


@verdict_command
def census(enrolment: Enrolment = None, **gpus: Any) -> Outcome:
    """How many dies stand behind these GPUs? Exit 1 on a duplicate or a watched die, 4 on a doubt."""
    from fleet.reports.census import census_report

    answer = fleet.census(enrolment=enrolment, **gpus)
    report = census_report(answer.census)
    levels = {finding.level for finding in report.findings}
    return (
        answer,
        report,
        Exit.NEGATIVE if "alert" in levels else Exit.INCONCLUSIVE if "warning" in levels else Exit.DONE,
    )


@commands.command()
def calibrate(run: Runs = None, dataset: shared.Dataset = DEFAULT_DATASET, json: shared.Json = False) -> None:
    """Fit thresholds and error rates for a GPU model from your own dies."""
    from fleet.reports.terminal import print_report
    from fleet.reports.verdicts import calibration_report

    outcomes = fleet.calibrate(run=run, dataset=dataset)
    print_json({"models": outcomes}) if json else print_report(calibration_report(outcomes))
    raise typer.Exit(Exit.DONE if any(each.calibration for each in outcomes) else Exit.NEGATIVE)


dies = typer.Typer(help="List, export and watch enrolled dies.", no_args_is_help=True)
commands.add_typer(dies, name="dies")
_DIES = "Labels, ids or UUIDs."


@dies.command("list")
def list_dies(dataset: shared.Dataset = DEFAULT_DATASET, json: shared.Json = False) -> None:
    """Show the enrolled dies."""
    from fleet.reports.terminal import print_report
    from fleet.reports.verdicts import dies_report

    rows = fleet.dies(dataset=dataset)
    if json:
        print_json({"dies": rows.to_dict("records")})
    else:
        print_report(dies_report(rows), most_rows=len(rows))


@dies.command("export")
def export_dies(
    file: Annotated[Path, Argument(metavar="FILE", help="A new JSON file.")],
    names: Annotated[list[str] | None, Argument(metavar="[DIE]...", help=f"{_DIES} Default: all.")] = None,
    dataset: shared.Dataset = DEFAULT_DATASET,
) -> None:
    """Write enrolments to a file that someone else can check with --enrolment."""
    print(printable(f"Wrote {', '.join(fleet.export_dies(file, names or (), dataset=dataset))} to {file}"))


@dies.command("watch")
def watch_dies(
    names: Annotated[list[str], Argument(metavar="DIE...", help=_DIES)],
    off: Annotated[bool, Option("--off", help="Take them off the list.")] = False,
    dataset: shared.Dataset = DEFAULT_DATASET,
) -> None:
    """Put dies on the watch list, which every census checks."""
    labels = ", ".join(fleet.watch(names, not off, dataset=dataset))
    print(printable(f"{'No longer watching' if off else 'Watching'} {labels}"))
