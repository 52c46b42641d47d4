"""Enrolled dies: kept in the dataset, and passed to other people as files."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from fleet.analysis.verdicts.identification import Die
from fleet.analysis.verdicts.templates import Kind, Template, is_whole
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.records import Row
from fleet.store.dataset import Dataset

_COPIED = ("gpu_uuid", "host", "run_id", "boot", "measured_at", "driver", "compiler", "sm_clock_mhz")


def dies(*, dataset: str | Path = DEFAULT_DATASET) -> pd.DataFrame:
    """A row for each enrolled die and protocol."""
    columns = ["label", "die_id", "watch", "model", "protocol", "host", "gpu_uuid", "measured_at"]
    return pd.DataFrame(_current_rows(Dataset(dataset)), columns=columns)


def watch(names: str | Sequence[str], on: bool = True, *, dataset: str | Path = DEFAULT_DATASET) -> list[str]:
    """Put dies, named by label, id or UUID, on the watch list or take them off it. Returns their labels."""
    store = Dataset(dataset)
    chosen = named(stored_dies(store), names)
    store_dies(store, [replace(die, watch=on) for die in chosen])
    return list(dict.fromkeys(die.label for die in chosen))


def export_dies(
    file: str | Path, names: str | Sequence[str] = (), *, dataset: str | Path = DEFAULT_DATASET
) -> list[str]:
    """Write these dies, or all, to a file that someone else can check GPUs against. Returns their labels."""
    from fleet.store.enrolment_file import write_enrolments

    enrolled = required_dies(Dataset(dataset))
    chosen = named(enrolled, names) if names else enrolled
    write_enrolments(Path(file), [to_row(die) for die in chosen])
    return list(dict.fromkeys(die.label for die in chosen))


def stored_dies(store: Dataset) -> list[Die]:
    """Oldest first."""
    return [from_row(row) for row in _current_rows(store)]


def store_dies(store: Dataset, enrolled: Sequence[Die]) -> None:
    now = datetime.now(UTC)
    store.append(
        "enrolments",
        [{**to_row(die), "enrolled_at": now, "unit_id": secrets.token_hex(8)} for die in enrolled],
    )


def dies_in_file(path: Path) -> list[Die]:
    from fleet.store.enrolment_file import read_enrolments, unusable

    found = [from_row(row) for row in read_enrolments(path)]
    for die in found:
        if not is_whole(die.template.channels, die.template.kind):
            raise unusable(path, f"the template of {die.label} is incomplete")
    return found


def required_dies(store: Dataset) -> list[Die]:
    if not (enrolled := stored_dies(store)):
        hint = "Run `fleet enroll` first, or name the --dataset where you did."
        raise InputError("not-enrolled", f"No die is enrolled in {store.location}.", hint)
    return enrolled


def named(enrolled: Sequence[Die], names: str | Sequence[str]) -> list[Die]:
    wanted = set()
    for name in [names] if isinstance(names, str) else names:
        ids = {die.die_id for die in enrolled if name in (die.die_id, die.label)}
        ids = ids or {die.die_id for die in enrolled if name == die.template.gpu_uuid}
        if len(ids) > 1:
            raise InputError(
                "ambiguous-die", f"{len(ids)} dies go by {name!r}.", f"Use an id: {', '.join(sorted(ids))}."
            )
        if not ids:
            close = get_close_matches(name, [die.label for die in enrolled], n=1)
            hint = f"Did you mean {close[0]}?" if close else "`fleet dies list` shows them."
            raise InputError("unknown-die", f"No die is enrolled as {name!r}.", hint)
        wanted |= ids
    return [die for die in enrolled if die.die_id in wanted]


def _current_rows(store: Dataset) -> list[Row]:
    rows = store.arrow("enrolments").sort_by("enrolled_at").to_pylist() if store.storage.exists() else []
    current = {(row["die_id"], row["protocol"]): row for row in rows}
    # By when they were measured, so that a change of label or watch does not make a die the newest.
    return sorted(current.values(), key=lambda row: row["measured_at"] or row["enrolled_at"])


def to_row(die: Die) -> Row:
    template, kind = die.template, die.template.kind
    assert template.matcher
    return {
        **{name: getattr(die, name) for name in ("die_id", "label", "watch")},
        **{name: getattr(kind, name) for name in ("model", "sm_count", "protocol")},
        **{name: getattr(template, name) for name in _COPIED},
        "source": "replayed" if kind.replayed else "measured",
        "template": [
            {"channel": name, "measurements": template.channels[name].tolist()}
            for name in sorted(template.matcher.channels)
        ],
    }


def from_row(row: Row) -> Die:
    kind = Kind(row["model"], row["sm_count"], row["protocol"], row["source"] == "replayed")
    channels = {each["channel"]: np.array(each["measurements"]) for each in row["template"]}
    template = Template(kind, channels, **{name: row.get(name) for name in _COPIED})  # type: ignore[arg-type]
    return Die(row["die_id"], row["label"], row["watch"], template)
