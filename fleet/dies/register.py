"""The enrolled dies, as rows of the table `enrolments` and of exported files."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from fleet.analysis.verdicts.columns import listed
from fleet.analysis.verdicts.matchers import family
from fleet.analysis.verdicts.templates import Kind, Template, is_whole
from fleet.dies.die import Die, Place
from fleet.errors import InputError
from fleet.records import Row
from fleet.store.arrays import array, to_rows
from fleet.store.dataset import Dataset
from fleet.store.schemas import TABLES

_OF_TEMPLATE = (
    *("gpu_uuid", "host", "run_id", "boot", "measured_at", "driver", "compiler", "sm_clock_mhz"),
    *("serial", "pci_id", "compute_capability"),
)
_STANDING = ("watch", "watched_at", "watch_reason", "retired_at", "retire_reason")
_OF_DIE = ("die_id", "label", "gpu_uuid", "model", "serial", "pci_id", "run_id", "boot", "measured_at")
_LIGHT = [name for name in TABLES["enrolments"].schema.names if name not in ("template", "groups", "step")]
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Register:
    """Rows are only added, and the latest for a die and a family of protocols holds."""

    def __init__(self, store: Dataset) -> None:
        self._store = store
        exists = store.storage.exists()
        self._rows = store.arrow("enrolments", _LIGHT).sort_by("enrolled_at") if exists else None
        self._shelf = cache(self._read_shelf)
        self._as_of = cache(self._dies_of)
        self._template = cache(self._read_template)
        self._measured = listed(self._rows["measured_at"]) if self._rows else []
        self.dies = self._as_of(None)

    def at(self, time: datetime | None) -> list[Die]:
        """The dies as they stood then, under today's labels."""
        if time is None:
            return self.dies
        measured = max((each for each in set(self._measured) if each and each <= time), default=_LONG_AGO)
        today = {die.die_id: die for die in self.dies}

        def then(die: Die) -> Die:
            now = today[die.die_id]
            retired_at = die.retired_at if die.retired_at and die.retired_at <= time else None
            watch = now.watch and (now.watched_at or _LONG_AGO) <= time
            if (die.label, die.retired_at, die.watch) == (now.label, retired_at, watch):
                return die
            return replace(die, label=now.label, retired_at=retired_at, watch=watch)

        return list(map(then, self._as_of(measured)))

    def required(self) -> list[Die]:
        if not self.dies:
            hint = "Run `fleet enroll` first, or name the --dataset where you did."
            raise InputError("not-enrolled", f"No die is enrolled in {self._store.location}.", hint)
        return self.dies

    def rows_of(self, die: Die) -> list[Row]:
        """All that was ever stored of a die but its templates, oldest first."""
        assert self._rows
        return to_rows(
            self._rows.filter(
                array([each == die.die_id for each in listed(self._rows["die_id"])], pa.bool_())
            )
        )

    def add(self, dies: Iterable[tuple[Die, Sequence[Template]]]) -> None:
        """Call inside `store.exclusively("account")`, on a register that was read there."""
        # Another machine's clock may be ahead of ours, and the new rows must come last.
        latest = listed(self._rows["enrolled_at"][-1:])[0] if self._rows else _LONG_AGO
        now = max(datetime.now(UTC), (latest or _LONG_AGO) + timedelta(microseconds=1))
        rows = [
            {**to_row(die, template), "enrolled_at": now, "unit_id": secrets.token_hex(8)}
            for die, templates in dies
            for template in templates
        ]
        self._store.append("enrolments", rows)

    def _dies_of(self, until: datetime | None) -> list[Die]:
        if not self._rows:
            return []
        families = map(cache(family), listed(self._rows["protocol"]))
        keys = zip(listed(self._rows["die_id"]), families, self._measured, strict=True)
        latest = {
            (die_id, protocols): index
            for index, (die_id, protocols, measured) in enumerate(keys)
            if not (until and measured and measured > until)
        }
        rows = to_rows(self._rows.take(array(sorted(latest.values()), pa.int64())))
        return _superseded(_dies(rows, lambda row: self._template(*map(row.get, _KEY))))

    def _read_shelf(self, run_id: str) -> tuple[dict[tuple, int], pa.Table]:
        rows = self._store.arrow("enrolments", run_id=run_id)
        keys = zip(*(listed(rows[name]) for name in _KEY), strict=True)
        return {key: index for index, key in enumerate(keys)}, rows

    def _read_template(self, *key: str) -> Template:
        index, rows = self._shelf(key[0])
        return _template(to_rows(rows.slice(index[key], 1))[0])


_KEY = ("run_id", "unit_id", "die_id", "protocol")


def _dies(rows: Sequence[Row], template: Callable[[Row], Template]) -> list[Die]:
    by_die = defaultdict(list)
    for row in rows:
        by_die[row["die_id"]].append(row)

    def die(rows: list[Row]) -> Die:
        last = max(
            rows, key=lambda row: (row.get("enrolled_at") or _LONG_AGO, row["measured_at"] or _LONG_AGO)
        )
        return Die(
            **{name: last.get(name) for name in (*_OF_DIE, *_STANDING)},  # type: ignore[arg-type]
            place=Place(last.get("host"), last.get("machine")),
            replayed=last["source"] == "replayed",
            protocols=tuple(row["protocol"] for row in rows),
            load=partial(_load, template, rows),
        )

    return sorted(map(die, by_die.values()), key=lambda each: each.measured_at or _LONG_AGO)


def _load(template: Callable[[Row], Template], rows: list[Row]) -> list[Template]:
    return list(map(template, rows))


def _superseded(dies: list[Die]) -> list[Die]:
    """Only one die can stand behind one UUID on one host. Format 1 left the earlier ones in place."""
    holders = {(die.place, die.gpu_uuid, die.replayed): die for die in dies if not die.retired_at}

    def standing(die: Die) -> Die:
        holder = holders.get((die.place, die.gpu_uuid, die.replayed), die)
        if die.retired_at or holder is die:
            return die
        when = holder.measured_at or _LONG_AGO
        return replace(die, retired_at=when, retire_reason=f"Replaced by {holder.label}")

    return list(map(standing, dies))


def _template(row: Row) -> Template:
    kind = Kind(row["model"], row["sm_count"], row["protocol"], row["source"] == "replayed")
    channels = {each["channel"]: np.array(each["measurements"], float) for each in row["template"]}
    return Template(kind, channels, **{name: row.get(name) for name in _OF_TEMPLATE})  # type: ignore[arg-type]


def to_row(die: Die, template: Template) -> Row:
    kind = template.kind
    return {
        **{name: getattr(die, name) for name in ("die_id", "label", *_STANDING)},
        **{name: getattr(kind, name) for name in ("model", "sm_count", "protocol")},
        **{name: getattr(template, name) for name in _OF_TEMPLATE},
        "machine": die.place.machine,
        "source": "replayed" if kind.replayed else "measured",
        "template": [
            {"channel": name, "measurements": values.astype(np.float32).tolist()}
            for name, values in template.kept_channels.items()
        ],
    }


def dies_in_file(path: str | Path) -> list[Die]:
    from fleet.store.enrolment_file import read_enrolments, unusable

    rows = read_enrolments(Path(path))
    latest = {(row["die_id"], family(row["protocol"])): row for row in rows}
    dies = _dies(list(latest.values()), _template)
    for die in dies:
        if not all(is_whole(each.channels, each.kind) for each in die.templates):
            raise unusable(Path(path), f"the template of {die.label} is incomplete")
    return dies


def named(dies: Sequence[Die], names: str | Sequence[str]) -> list[Die]:
    """By id, label or UUID. A name goes to a retired die only if no other has it."""
    return list(
        {die: None for name in ([names] if isinstance(names, str) else names) for die in [_one(dies, name)]}
    )


def _one(dies: Sequence[Die], name: str) -> Die:
    found = [die for die in dies if name in (die.die_id, die.label)]
    found = found or [die for die in dies if name in (die.gpu_uuid, die.serial)]
    found = [die for die in found if not die.retired_at] or found
    if len(found) > 1:
        ids = ", ".join(sorted(die.die_id for die in found))
        raise InputError("ambiguous-die", f"{len(found)} dies go by {name!r}.", f"Use an id: {ids}.")
    if not found:
        close = get_close_matches(name, [die.label for die in dies], n=1)
        hint = f"Did you mean {close[0]}?" if close else "`fleet dies list` shows them."
        raise InputError("unknown-die", f"No die is enrolled as {name!r}.", hint)
    return found[0]
