"""Workloads that should not tell dies apart: their output bits, and their clock and power."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from fleet.analysis.measurements import Measurements, group_measurements, is_set
from fleet.analysis.pooled import pool
from fleet.analysis.study.trials import mean

SEPARABLE_SPREADS = 3
MISMATCH = (
    "These hosts' configurations differ or are unknown, so a gap in clock or power need not be the dies'. "
    "Compare them anyway with --allow-config-mismatch."
)


@dataclass(frozen=True)
class Output:
    """`evidence` is what was compared: a digest of every bit or, in published files, a few mean values."""

    model: str
    sm_count: int | None
    workload: str
    protocol: str
    chips: int
    measurements: int
    nondeterministic_share: float | None
    distinct_outputs: int
    evidence: Literal["digest", "sample"]
    outcome: Literal["identical", "varies", "differs-by-software", "differs", "not-tested"]
    bit_identical: bool | None
    correct: int | None
    total: int | None
    p_value: float | None
    separation: float | None
    left_out: dict[str, int]


@dataclass(frozen=True)
class Steady:
    """One die's mean and standard deviation over the second half of its load."""

    gpu_uuid: str
    mean: float
    deviation: float


@dataclass(frozen=True)
class UnderLoad:
    """Separable, as published, if the dies' means span more than three mean within-run deviations."""

    model: str
    protocol: str
    channel: str
    dies: list[Steady]
    configurations_differ: bool
    range_across_dies: float | None = None
    within_run: float | None = None
    separable: bool | None = None
    reason: str | None = None


def compare_outputs(rows: pd.DataFrame) -> list[Output]:
    ordinary = rows[(rows["channel"] == "mean") & ~is_set(rows, "deterministic")]
    # Other work on a GPU slows a deterministic kernel, but changes none of its bits.
    return [_compare(group) for group in group_measurements(ordinary.assign(busy=False)) if len(group)]


def _compare(group: Measurements) -> Output:
    about, pooled = group.about, pool(group)
    has_digests = about["output_sha256"].notna().all()
    outputs = about["output_sha256"] if has_digests else pd.Series(list(map(bytes, group.vectors)))
    share = mean(about["nondeterministic_share"])
    software = [about["compiler"], about["driver"]]
    outcome: Literal["identical", "varies", "differs-by-software", "differs", "not-tested"]
    if share or (outputs.groupby([about["gpu_uuid"], *software], dropna=False).nunique() > 1).any():
        outcome = "varies"
    elif pooled.chips < 2:
        outcome = "not-tested"
    elif outputs.nunique() == 1:
        outcome = "identical"
    elif (outputs.groupby(software, dropna=False).nunique() == 1).all():
        outcome = "differs-by-software"
    else:
        outcome = "differs"
    return Output(
        group.model,
        group.sm_count,
        str(about["workload"][0]),
        group.protocol,
        pooled.chips,
        len(group),
        share,
        outputs.nunique(),
        "digest" if has_digests else "sample",
        outcome,
        None if outcome == "not-tested" else outcome == "identical",
        pooled.correct,
        pooled.total,
        pooled.p_value,
        pooled.pairwise_separation,
        group.left_out,
    )


def compare_loads(rows: pd.DataFrame, allow_config_mismatch: bool = False) -> list[UnderLoad]:
    loads = rows[rows["channel"].isin(["clock_mhz", "power_w"]) & ~is_set(rows, "busy")]
    return [
        _under_load(key, part, allow_config_mismatch)
        for key, part in loads.dropna(subset="values").groupby(
            ["model", "protocol", "channel"], observed=True
        )
    ]


def _under_load(key: tuple[str, str, str], rows: pd.DataFrame, allow_config_mismatch: bool) -> UnderLoad:
    dies = []
    for uuid, runs in rows.groupby("gpu_uuid", observed=True):
        halves = [np.array(values[len(values) // 2 :], dtype=float) for values in runs["values"]]
        known = [half[np.isfinite(half)] for half in halves if np.isfinite(half).sum() > 1]
        if known:
            means, deviations = np.mean([(half.mean(), half.std()) for half in known], axis=0).tolist()
            dies.append(Steady(uuid, means, deviations))
    hashes = rows["config_sha256"]
    differ = bool(hashes.isna().any() or hashes.nunique() > 1)
    if len(dies) < 2:
        return UnderLoad(
            *key, dies, differ, reason="It takes readings under load from two dies of one model."
        )
    if differ and not allow_config_mismatch:
        return UnderLoad(*key, dies, differ, reason=MISMATCH)
    span = float(np.ptp([die.mean for die in dies]))
    within = float(np.mean([die.deviation for die in dies]))
    return UnderLoad(*key, dies, differ, span, within, span > SEPARABLE_SPREADS * within)
