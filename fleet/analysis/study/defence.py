"""Deterministic mode against normal mode: the passive leak, the cost, and the active probe."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from fleet.analysis.matching import is_constant
from fleet.analysis.measurements import Measurements, group_measurements, is_set
from fleet.analysis.study.trials import ChannelTrial, channel_trial, differing_signs, mean


@dataclass(frozen=True)
class Mode:
    """`*_differs` are shares of the raw signs. `all_equal` covers the output's digest where there is one."""

    chips: int
    measurements: int
    deterministic_share: float | None
    own_die_differs: float | None
    other_die_differs: float | None
    all_equal: bool


@dataclass(frozen=True)
class Leak:
    model: str
    sm_count: int | None
    protocol: str
    normal: Mode
    deterministic: Mode
    outcome: Literal["removed", "remains", "no-leak", "not-tested"]


@dataclass(frozen=True)
class Cost:
    """Deterministic time over normal time. Each ratio is of one die under one configuration."""

    model: str
    workload: str
    protocol: str
    chips: int
    least: float
    median: float
    most: float


def leaks(rows: pd.DataFrame) -> list[Leak]:
    return [_leak(group) for group in _by_mode(rows, "index_add")]


def active_probe(rows: pd.DataFrame) -> list[ChannelTrial]:
    """Enrolled with the mode off, matched with it on."""
    return [channel_trial(group.under("off"), group.under("on")) for group in _by_mode(rows, "active")]


def costs(rows: pd.DataFrame) -> list[Cost]:
    """The two modes of one process; in published files, which hold one mode each, a die's first of each."""
    rows = rows[(rows["seconds_per_repeat"] > 0) & ~is_set(rows, "busy")].sort_values("replicate")
    rows = rows.assign(unit_id=rows["unit_id"].mask(rows["source"] == "imported", ""))
    pair = ["model", "workload", "protocol", "gpu_uuid", "run_id", "unit_id"]
    on, off = (
        rows[is_set(rows, "deterministic") == mode].groupby(pair, observed=True)["seconds_per_repeat"].first()
        for mode in (True, False)
    )
    ratios = (on / off).dropna().reset_index(name="ratio")
    return [
        Cost(
            model,
            workload,
            protocol,
            part["gpu_uuid"].nunique(),
            *part["ratio"].agg(["min", "median", "max"]),
        )
        for (model, workload, protocol), part in ratios.groupby(pair[:3], observed=True)
    ]


def _by_mode(rows: pd.DataFrame, workload: str) -> list[Measurements]:
    rows = rows[rows["workload"] == workload]
    modes = ["on" if on else "off" for on in is_set(rows, "deterministic")]
    return group_measurements(rows.assign(condition=modes))


def _leak(group: Measurements) -> Leak:
    normal, deterministic = _mode(group.under("off")), _mode(group.under("on"))
    outcome: Literal["removed", "remains", "no-leak", "not-tested"]
    if min(normal.chips, deterministic.chips) < 2:
        outcome = "not-tested"
    elif not deterministic.all_equal:
        outcome = "remains"
    else:
        outcome = "no-leak" if normal.all_equal else "removed"
    return Leak(group.model, group.sm_count, group.protocol, normal, deterministic, outcome)


def _mode(group: Measurements) -> Mode:
    share = mean(1 - group.about["nondeterministic_share"])
    equal = share == 1 and is_constant(group.vectors) and group.about["output_sha256"].nunique() < 2
    return Mode(len(set(group.labels)), len(group), share, *differing_signs(group), bool(equal))
