"""The `fleet` command and its one error boundary."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from fleet.cli.output import print_error
from fleet.errors import FleetError

app = typer.Typer(
    help="Tell physically identical GPUs apart across a fleet.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in ("demo", "campaigns", "reports", "verdicts", "hosts", "schedules", "datasets", "configuration"):
    if find_spec(f"fleet.cli.{group}"):
        app.add_typer(import_module(f"fleet.cli.{group}").commands)


def main() -> None:
    try:
        app(prog_name="fleet")
    except FleetError as error:
        print_error(error)
        sys.exit(error.exit_status)
