"""What every command prints with."""

import sys
from enum import IntEnum

from fleet.errors import FleetError
from fleet.text import printable, to_json


class Exit(IntEnum):
    DONE = 0
    NEGATIVE = 1
    BAD_INPUT = 2
    SOME_FAILED = 3
    INCONCLUSIVE = 4
    CRASHED = 70
    INTERRUPTED = 130
    OUTPUT_CLOSED = 141


def print_json(document: object) -> None:
    print(to_json(document, indent=2))


def print_error(error: FleetError) -> None:
    for line in f"error [{error.code}]: {error.message}\n{error.hint}".strip().split("\n"):
        print(printable(line), file=sys.stderr)
