"""The commands, gathered from the modules that define them."""

import typer

from fleet.cli import campaigns, configuration, datasets, demo, hosts, reports, schedules, verdicts

MODULES = (demo, campaigns, reports, verdicts, hosts, schedules, datasets, configuration)


def application(only: str | None = None) -> typer.Typer:
    """Typer inspects every command that it is given, so a run gives it only the one that was typed."""
    app = typer.Typer(
        help="Tell physically identical GPUs apart across a fleet.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    groups = [module.commands for module in MODULES]
    for group in [group for group in groups if only in _names(group)] or groups:
        app.add_typer(group)
    return app


def _names(group: typer.Typer) -> list[str]:
    commands = [each.name or getattr(each.callback, "__name__", "") for each in group.registered_commands]
    return [*commands, *(str(each.name) for each in group.registered_groups)]
