"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fleet.errors import InputError

Dataset = Annotated[
    str,
    Option(
        "--dataset",
        metavar="DIR",
        envvar="FLEET_DATASET",
        help="A folder, or a URI such as s3://bucket/path.",
    ),
]
Hosts = Annotated[
    list[str] | None,
    Argument(metavar="[NAME=USER@HOST:PORT]...", help="SSH hosts. With none and no -i: this machine."),
]
Inventory = Annotated[
    Path | None,
    Option(
        "--inventory",
        "-i",
        metavar="FILE",
        help="An inventory, host list, spreadsheet or provider's JSON; - is standard input.",
    ),
]
Limit = Annotated[str | None, Option("--limit", metavar="PATTERN", help="Only these hosts or groups.")]
SshConfig = Annotated[Path | None, Option("--ssh-config", metavar="FILE", help="Instead of ~/.ssh/config.")]
AcceptNew = Annotated[bool, Option("--accept-new", help="Trust and record unknown host keys.")]
RayAddress = Annotated[
    str | None,
    Option("--ray-address", metavar="ADDRESS", help="Join this Ray cluster instead of starting one."),
]
Ray = Annotated[
    bool | None,
    Option("--ray/--no-ray", help="Reach the hosts from Ray's workers. Default: where that is faster."),
]
AllowBusy = Annotated[bool, Option("--allow-busy", help="Also probe GPUs that are running other work.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would be done, and do nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document on standard output.")]


def probe_options(settings: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for setting in settings or ():
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not key or not equals:
            raise InputError("bad-option", f"--option {setting} is not KEY=VALUE.", "Try protocol=published.")
        if pairs.setdefault(key, value) != value:
            raise InputError("bad-option", f"--option {key} is given two values.", "Give it once.")
    return pairs
