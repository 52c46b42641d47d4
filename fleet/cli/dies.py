"""fleet dies list, show, rename, retire, watch, distinct and export."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fleet
from fleet.cli import options as shared
from fleet.cli.output import print_json
from fleet.locations import DEFAULT_DATASET
from fleet.text import listed, printable

commands = typer.Typer(help="The enrolled dies: their history, labels and watch list.", no_args_is_help=True)

Die = Annotated[str, Argument(metavar="DIE", help="A label, id, UUID or serial.")]
Dies = Annotated[list[str], Argument(metavar="DIE...", help="Labels, ids, UUIDs or serials.")]
Reason = Annotated[str | None, Option("--reason", metavar="TEXT", help="Why; it is kept with the die.")]


@commands.command("list")
def list_(dataset: shared.Dataset = DEFAULT_DATASET, json: shared.Json = False) -> None:
    """Show each die's status, host and when it was last seen."""
    from fleet.reports.dies import dies_report
    from fleet.reports.terminal import print_report

    frame = fleet.dies(dataset=dataset)
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    print_json({"dies": rows}) if json else print_report(dies_report(rows), most_rows=len(rows))


@commands.command()
def show(die: Die, dataset: shared.Dataset = DEFAULT_DATASET, json: shared.Json = False) -> None:
    """Show every host, UUID, verdict and failure of a die."""
    from fleet.reports.terminal import print_report

    life = fleet.show_die(die, dataset=dataset)
    print_json(life.to_dict()) if json else print_report(life.report(), most_rows=len(life.events))


@commands.command()
def rename(
    die: Die, label: Annotated[str, Argument(metavar="LABEL")], dataset: shared.Dataset = DEFAULT_DATASET
) -> None:
    """Give a die another label."""
    print(printable(f"{fleet.rename_die(die, label, dataset=dataset)} is now {label}"))


@commands.command()
def retire(names: Dies, reason: Reason = None, dataset: shared.Dataset = DEFAULT_DATASET) -> None:
    """Stop expecting dies on their hosts. Enrolling a die again brings it back."""
    print(printable(f"Retired {listed(fleet.retire(names, reason=reason, dataset=dataset), 20)}"))


@commands.command()
def watch(
    names: Dies,
    reason: Reason = None,
    off: Annotated[bool, Option("--off", help="Take them off the list.")] = False,
    dataset: shared.Dataset = DEFAULT_DATASET,
) -> None:
    """Put dies on the watch list. Every check then exits with 1 where one is present."""
    labels = listed(fleet.watch(names, not off, reason=reason, dataset=dataset), 20)
    print(printable(f"{'No longer watching' if off else 'Watching'} {labels}"))


@commands.command()
def distinct(one: Die, other: Die, dataset: shared.Dataset = DEFAULT_DATASET) -> None:
    """Declare that two suspected dies are two cards, where no live test can."""
    print(printable(f"{' and '.join(fleet.distinct(one, other, dataset=dataset))} count as two dies"))


@commands.command()
def export(
    file: Annotated[Path, Argument(metavar="FILE", help="A new JSON file.")],
    names: Annotated[list[str] | None, Argument(metavar="[DIE]...", help="Default: all in use.")] = None,
    dataset: shared.Dataset = DEFAULT_DATASET,
) -> None:
    """Write enrolments to a file that someone else can check with --enrolment."""
    print(printable(f"Wrote {listed(fleet.export_dies(file, names or (), dataset=dataset), 20)} to {file}"))
