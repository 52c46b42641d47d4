"""The dataset's tables: names and types from the code, and meanings from schema.toml."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from fleet.store.schemas import FORMAT_VERSION, PROVENANCE, TABLES
from fleet.store.views import VIEWS

WORDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def _sections() -> dict[str, list[pa.Field]]:
    """Each table's own columns, after those that several share."""
    measurements = [table.schema for table in TABLES.values() if "model" in table.partitions]
    everywhere = [pa.field(name, kind) for name, kind in PROVENANCE.items()]
    measured = [field for field in measurements[0] if all(field in other for other in measurements)]
    sections = {"Every table": everywhere, "Every measurement": [f for f in measured if f not in everywhere]}
    for name, table in TABLES.items():
        shared = measured if "model" in table.partitions else everywhere
        fields = [field for field in table.schema if field not in shared]
        twins = next((key for key, others in sections.items() if others == fields), None)
        sections[f"{twins}, {name}" if twins else name] = sections.pop(twins) if twins else fields
    return sections


def page() -> Iterator[str]:
    measurements = ", ".join(f"`{name}`" for name, table in TABLES.items() if "model" in table.partitions)
    yield f"# Schema\n\nThe tables of a [dataset](dataset.md), in format {FORMAT_VERSION}."
    yield "A column is a string unless a type is given. What could not be read is null."
    yield f"The measurement tables are {measurements}."
    for name, fields in _sections().items():
        words = WORDS.get(name, {})
        yield f"\n## {name}\n\n{words.get('row', '')}\n"
        yield from _by_type([field for field in fields if field.name not in words])
        for field in (field for field in fields if field.name in words):
            yield f"{next(_by_type([field]))}: {words[field.name]}"
    yield "\n## Views\n"
    yield from (f"- `{view}`: {WORDS['Views'].get(view, '')}" for view in VIEWS)


def _by_type(fields: list[pa.Field]) -> Iterator[str]:
    for kind in dict.fromkeys(_type(field.type) for field in fields):
        names = ", ".join(f"`{field.name}`" for field in fields if _type(field.type) == kind)
        yield f"- {names}" if kind == "string" else f"- {names} ({kind})"


def _type(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"list of {_type(kind.value_type)}"
    if pa.types.is_struct(kind):
        return "struct of " + ", ".join(field.name for field in kind)
    return re.split(r"\W", str(kind))[0]


def gaps() -> list[str]:
    known = {name: {"row", *(field.name for field in fields)} for name, fields in _sections().items()}
    known["Views"] = set(VIEWS)
    needed = {name: {"row"} for name in known} | {"Views": set(VIEWS)}
    return [
        *(
            f"schema.toml lacks [{name}] {key}."
            for name in needed
            for key in needed[name] - {*WORDS.get(name, ())}
        ),
        *(
            f"schema.toml has [{name}] {key}, which the code lacks."
            for name in WORDS
            for key in {*WORDS[name]} - known.get(name, set())
        ),
    ]
