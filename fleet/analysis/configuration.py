"""The fields in which two host configurations differ."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fleet.text import plain

# What the configuration hash covers, as the `hosts` table names it.
HASHED_FIELDS = ("dmi_uuid", "gpus", "cpu", "memory", "bios", "numa", "driver", "cuda", "nccl")


@dataclass(frozen=True)
class Difference:
    """`field` is a path such as gpus[0].vbios. A side that lacks the field has None."""

    field: str
    before: Any
    after: Any


def stored_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """The hashed fields of a `hosts` row, in JSON's own types."""
    fields = {name: plain(row[name]) for name in HASHED_FIELDS}
    if isinstance(fields["numa"], str):
        try:
            fields["numa"] = json.loads(fields["numa"])
        except (ValueError, RecursionError):
            return fields  # A node wrote it, so it may be anything; it is then compared as text.
    return fields


def differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[Difference]:
    """Every leaf that differs, in the order of the fields."""
    before, after = dict(_leaves("", plain(dict(a)))), dict(_leaves("", plain(dict(b))))
    return [
        Difference(path, before.get(path), after.get(path))
        for path in before | after
        if before.get(path) != after.get(path)
    ]


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}" if path else key, item)
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for index, item in enumerate(value):
            yield from _leaves(f"{path}[{index}]", item)
    else:
        yield path, None if value == [] else value
