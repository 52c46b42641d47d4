"""Fingerprint rows as templates: all that one sitting with one GPU measured, under one protocol."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fleet.analysis.verdicts.matchers import FOR_VERDICTS, Matcher, matcher_for

_IMPAIRMENTS = {
    "busy": "was busy with other work",
    "throttled": "was throttled",
    "mig_slice": "is a MIG slice",
}
_SITTING = ("run_id", "host", "gpu_uuid", "boot")
COLUMNS = [
    *_SITTING,
    *_IMPAIRMENTS,
    *("model", "sm_count", "protocol", "source", "driver", "compiler", "sm_clock_mhz", "measured_at"),
    *("step", "replicate", "unit_id", "condition", "channel", "values", "gpu_seconds"),
]
# P2 and P3 come from the same launches, as do a lap race's two channels, and each pair repeats one cost.
_COSTED_ELSEWHERE = ("p3", "latency-tickets", "sag-tickets")


class Kind(NamedTuple):
    """Only templates of one kind are ever compared."""

    model: str
    sm_count: int | None
    protocol: str
    replayed: bool

    @property
    def product(self) -> tuple[str, int | None, bool]:
        # Drivers differ in whether a name begins with the maker's.
        return self.model.removeprefix("NVIDIA "), self.sm_count, self.replayed


@dataclass(frozen=True)
class Template:
    """`channels` has a row for each measurement, as do `processes`, `conditions` and `gpu_seconds`."""

    kind: Kind
    channels: dict[str, np.ndarray]
    gpu_uuid: str
    host: str | None = None
    run_id: str | None = None
    boot: str | None = None
    measured_at: datetime | None = None
    driver: str | None = None
    compiler: str | None = None
    sm_clock_mhz: float | None = None
    # Why these measurements can decide nothing, if so: completes "The GPU ...".
    impairment: str | None = None
    processes: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    gpu_seconds: tuple[float, ...] = ()

    @property
    def matcher(self) -> Matcher | None:
        return matcher_for(self.channels)

    @property
    def sitting(self) -> tuple[str | None, ...]:
        return self.run_id, self.host, self.gpu_uuid, self.boot

    def measured_like(self, other: "Template") -> bool:
        return (self.kind.protocol, self.matcher) == (other.kind.protocol, other.matcher)

    def __len__(self) -> int:
        return len(next(iter(self.channels.values())))

    def only(self, rows: Sequence[int]) -> "Template":
        each = {name: getattr(self, name) for name in ("processes", "conditions", "gpu_seconds")}
        return replace(
            self,
            channels={name: values[list(rows)] for name, values in self.channels.items()},
            **{name: tuple(values[row] for row in rows) for name, values in each.items()},  # type: ignore[arg-type]
        )


def templates(rows: pd.DataFrame) -> list[Template]:
    """One for each sitting and protocol, oldest first."""
    rows = rows.reindex(columns=COLUMNS).sort_values(
        ["measured_at", "run_id", "step", "replicate", "condition"]
    )
    sittings: dict[tuple, dict[tuple, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in rows.astype(object).where(rows.notna(), None).itertuples(index=False):
        sm_count = None if row.sm_count is None else int(row.sm_count)
        kind = Kind(row.model, sm_count, row.protocol, row.source == "replayed")
        # Imported files name no boot, so there the phase marks the restart.
        sitting = (row.run_id, row.host, row.gpu_uuid, row.boot, row.condition == "restarted")
        if row.gpu_uuid and row.values is not None and len(row.values):
            sittings[kind, sitting][row.run_id, row.unit_id, row.condition].append(row)
    return [_template(kind, list(measurements.values())) for (kind, _), measurements in sittings.items()]


def by_boot(found: Sequence[Template]) -> tuple[list[Template], list[Template]]:
    """Of templates given oldest first: those of each host's earlier boots, and those of its last."""
    last = {template.host: template.boot for template in found}
    return (
        [template for template in found if template.boot != last[template.host]],
        [template for template in found if template.boot == last[template.host]],
    )


def preferred(found: Iterable[Template]) -> list[Template]:
    """Of each sitting's templates, those of the protocol that tells dies apart best."""
    found = list(found)
    best: dict[tuple, Kind] = {}
    for template in sorted(found, key=merit):
        best.setdefault(template.sitting, template.kind)
    return [template for template in found if best[template.sitting] == template.kind]


def merit(template: Template) -> int:
    """Lower for a protocol that tells dies apart better."""
    return FOR_VERDICTS.index(template.matcher) if template.matcher else len(FOR_VERDICTS)


def _template(kind: Kind, measurements: list[list[Any]]) -> Template:
    """From the sound measurements, or failing that from the first, with the reason."""
    names = {row.channel for rows in measurements for row in rows}
    read = [(rows, *_measurement(rows, names, kind)) for rows in measurements]
    kept = [each for each in read if each[2] is None] or read[:1]
    shapes = {name: len(values) for name, values in kept[0][1].items()}
    kept = [each for each in kept if shapes == {name: len(values) for name, values in each[1].items()}]
    firsts = [rows[0] for rows, _, _ in kept]
    clocks = [row.sm_clock_mhz for row in firsts if row.sm_clock_mhz]
    last = firsts[-1]
    return Template(
        kind,
        {name: np.array([vectors[name] for _, vectors, _ in kept]) for name in shapes},
        last.gpu_uuid,
        last.host,
        last.run_id,
        last.boot,
        last.measured_at,
        last.driver,
        last.compiler,
        sorted(clocks)[len(clocks) // 2] if clocks else None,
        impairment=kept[0][2],
        processes=tuple(f"{row.run_id}/{row.unit_id}" for row in firsts),
        conditions=tuple(row.condition for row in firsts),
        gpu_seconds=tuple(_cost(rows) for rows, _, _ in kept),
    )


def _cost(rows: list[Any]) -> float:
    return sum(row.gpu_seconds or 0 for row in rows if row.channel not in _COSTED_ELSEWHERE)


def _measurement(rows: list[Any], names: set[str], kind: Kind) -> tuple[dict[str, np.ndarray], str | None]:
    """Each channel's mean over the epochs, and what spoils them."""
    epochs: dict[str, list[np.ndarray]] = defaultdict(list)
    for row in rows:
        if not epochs[row.channel] or len(row.values) == len(epochs[row.channel][0]):
            epochs[row.channel].append(row.values)
    vectors = {name: np.add.reduce(each, dtype=np.float64) / len(each) for name, each in epochs.items()}
    # P1 is a histogram whose bins vary, and no matcher uses it. Only its cost counts.
    if len(vectors) > 1:
        vectors.pop("p1", None)
    for flag, reason in _IMPAIRMENTS.items():
        if any(getattr(row, flag) for row in rows):
            return vectors, reason
    whole = names - {"p1"} == set(vectors) and is_whole(vectors, kind)
    return vectors, None if whole else "gave an incomplete measurement"


def is_whole(channels: dict[str, np.ndarray], kind: Kind) -> bool:
    """Whether a verdict's channels are there with a value for each SM, and no channel has gaps or is flat."""
    matcher = matcher_for(channels)
    return (
        matcher is not None
        and all(channels[name].shape[-1] == kind.sm_count for name in matcher.channels)
        and all(np.isfinite(values).all() and np.ptp(values, axis=-1).all() for values in channels.values())
    )
