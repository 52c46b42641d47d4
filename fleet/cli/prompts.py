"""Questions for the user at a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from fleet.cli.progress import print_plan
from fleet.text import printable

if TYPE_CHECKING:
    from fleet.records import Plan


@contextmanager
def _keyboard() -> Iterator[TextIO | None]:
    """Where the user types, if anywhere. Standard input may be taken by `-i -`."""
    with ExitStack() as stack:
        keyboard = sys.stdin if sys.stdin and sys.stdin.isatty() else None
        if not keyboard and sys.stderr.isatty():
            with suppress(OSError):
                keyboard = stack.enter_context(Path("/dev/tty").open())
        yield keyboard


def _agrees(question: str) -> bool:
    with _keyboard() as keyboard:
        if not keyboard:
            return False
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return keyboard.readline().strip().lower() in ("y", "yes")


def confirm_restart(plan: "Plan", ssh_config: Path | None = None) -> bool:
    print_plan(plan, sys.stderr, ssh_config)
    return _agrees("Restart these hosts?")


def confirm_keys() -> Callable[[list[tuple[str, str]]], bool] | None:
    """How to ask about unknown host keys, or None where there is nobody to ask."""
    with _keyboard() as keyboard:
        return _ask_about_keys if keyboard and sys.stderr.isatty() else None


def _ask_about_keys(keys: list[tuple[str, str]]) -> bool:
    print("These hosts have keys that are not in known_hosts:", file=sys.stderr)
    width = max(len(host) for host, _ in keys)
    for host, fingerprint in keys:
        print(printable(f"  {host:{width}}  {fingerprint}"), file=sys.stderr)
    return _agrees("Trust and record them?")
