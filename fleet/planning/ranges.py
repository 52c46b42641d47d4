"""Ranges in host names: `gpu[01-16]`, `gpu[1,3,8-9]`, `rack[a-c]`, and Ansible's `gpu[01:16:2]`."""

import itertools
import math
import re

from fleet.planning.values import Value, quoted

MAX_HOSTS = 100_000
_SPAN = r"(?:\d+(?:[-:]\d+(?::\d+)?)?|:\d+|[a-z][-:][a-z](?::\d+)?|[A-Z][-:][A-Z](?::\d+)?)"
RANGE = re.compile(rf"\[({_SPAN}(?:, ?{_SPAN})*)\]", re.ASCII)
_LONGEST_PATTERN = 1024


def expand(pattern: Value) -> list[str]:
    """Every name that the pattern stands for. Brackets that hold no range are ordinary text."""
    if len(pattern.text()) > _LONGEST_PATTERN:
        raise pattern.expected(f"at most {_LONGEST_PATTERN} characters")
    pieces = RANGE.split(pattern.text())
    choices: list[list[str]] = []
    for index, piece in enumerate(pieces):
        choices.append([] if index % 2 else [piece])
        for span in piece.split(",") if index % 2 else []:
            choices[-1] += _span(span.strip(), pattern)
            check_count(math.prod(map(len, choices)), pattern)
    return ["".join(parts) for parts in itertools.product(*choices)]


def expand_beside(names: list[str], pattern: Value) -> list[Value]:
    """One value for each name: the same for all, or a range of the same length, paired in order."""
    texts = expand(pattern)
    if len(texts) not in (1, len(names)):
        message = f"{quoted(pattern.text())} gives {len(texts)} values for {len(names)} name(s)."
        raise pattern.error("bad-range", message, "Use ranges of the same length.")
    return [Value(text, pattern.where) for text in texts] * (len(names) // len(texts))


def check_count(hosts: int, place: Value) -> None:
    if hosts > MAX_HOSTS:
        raise place.error("too-large", f"more than {MAX_HOSTS:,} hosts.")


def _span(span: str, pattern: Value) -> list[str]:
    first, *rest = re.split("[-:]", span)
    first = first or "0"
    last = rest[0] if rest else first
    stride = int(rest[1]) if len(rest) > 1 else 1
    start, end = (ord(first), ord(last)) if first.isalpha() else (int(first), int(last))
    if end < start or not stride:
        raise pattern.error("bad-range", f"the range [{span}] is empty.", "Count upwards, as in [01-16].")
    check_count((end - start) // stride + 1, pattern)
    numbers = range(start, end + 1, stride)
    return [chr(number) if first.isalpha() else str(number).zfill(len(first)) for number in numbers]
