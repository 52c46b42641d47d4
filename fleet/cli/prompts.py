"""Questions for the user at a terminal."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import typer

from fleet.cli.progress import print_plan
from fleet.text import printable

if TYPE_CHECKING:
    from fleet.records import Plan


def confirm_restart(plan: "Plan") -> bool:
    print_plan(plan, sys.stderr)
    if not sys.stdin.isatty():
        return False
    print("Restart these hosts? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def confirm_keys() -> Callable[[list[tuple[str, str]]], bool] | None:
    """How to ask about unknown host keys, or None where there is nobody to ask."""
    return _ask_about_keys if sys.stdin.isatty() and sys.stderr.isatty() else None


def _ask_about_keys(keys: list[tuple[str, str]]) -> bool:
    typer.echo("These hosts have keys that are not in known_hosts:", err=True)
    width = max(len(host) for host, _ in keys)
    for host, fingerprint in keys:
        typer.echo(printable(f"  {host:{width}}  {fingerprint}"), err=True)
    try:
        return typer.confirm("Trust and record them?", err=True)
    except typer.Abort:
        raise KeyboardInterrupt from None
