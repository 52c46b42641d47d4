"""Lengths of time as people type them."""

import re

from fleet.planning.values import Value

MAX_SECONDS = 366 * 86400
_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:\d{1,12}(?:\.\d{1,12})?|\.\d{1,12})"
_PART = rf"({_NUMBER})\s*([a-z]+)\s*"


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `10m`, `1h30m` or `2 days`. A bare number is seconds."""
    return read_duration(Value(str(text), "Duration"))


def read_duration(value: Value) -> float:
    # A capital M may mean months.
    text = "" if re.search(r"M\b", value.text()) else value.text().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise value.expected("a duration such as 90s, 10m, 1h30m or 2d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds <= MAX_SECONDS:
        raise value.expected("a duration above zero and of at most a year")
    return seconds
