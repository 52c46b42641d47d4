"""The `fleet` command and its one error boundary."""

import sys

import typer

from fleet.cli import campaigns, configuration, datasets, demo, hosts, reports, schedules, verdicts
from fleet.cli.output import print_error
from fleet.errors import FleetError

app = typer.Typer(
    help="Tell physically identical GPUs apart across a fleet.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (demo, campaigns, reports, verdicts, hosts, schedules, datasets, configuration):
    app.add_typer(group.commands)


def main() -> None:
    # A name with an accent must not end a run whose output is ASCII.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="fleet")
    except FleetError as error:
        print_error(error)
        sys.exit(error.exit_status)
