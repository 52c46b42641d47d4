"""Does the output of a torch operation identify the die, wherever its buffers lie?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from fleet.analysis.matching import SIGNIFICANT, ratio
from fleet.analysis.measurements import Measurements, group_measurements
from fleet.analysis.pooled import pool
from fleet.analysis.scores import negated_hamming, pair_scores
from fleet.analysis.study.trials import (
    by_guessing,
    described,
    differing_signs,
    enrol_then_match,
    mean,
)

# The statistics that the published study matches on.
CHANNELS = {"index_add": ["sign"], "dense": ["mean", "std", "positive"], "scatter": ["mean"]}
# Moving the allocations may cost this much accuracy before matching counts as weakened.
TOLERANCE = 0.1

Placement = Literal["same-process", "unmoved", "moved"]
Outcome = Literal["survives", "weakened", "lost", "no-leak", "too-few", "not-tested"]


@dataclass(frozen=True)
class Matching:
    """One way to take the two measurements. `*_differs` are shares of the raw signs.

    `p_value` is a permutation test between processes, where the hits depend on each other and the
    published `binomial_p_value` flatters them.
    """

    model: str
    sm_count: int | None
    workload: str
    protocol: str
    channel: str
    placement: Placement
    chips: int
    correct: int | None
    total: int | None
    p_value: float | None
    binomial_p_value: float | None
    reason: str | None
    left_out: dict[str, int]
    nondeterministic_share: float | None
    drivers: int
    same_driver_correct: int | None = None
    same_driver_total: int | None = None
    own_die_differs: float | None = None
    other_die_differs: float | None = None
    capacity_bits: float | None = None
    eer: float | None = None
    auc: float | None = None

    @property
    def identifies(self) -> bool:
        return self.p_value is not None and self.p_value <= SIGNIFICANT

    @property
    def accuracy(self) -> float:
        return (self.correct or 0) / (self.total or 1)


def match_passive(rows: pd.DataFrame) -> list[Matching]:
    results = []
    for workload, channels in CHANNELS.items():
        chosen = rows[(rows["workload"] == workload) & rows["channel"].isin(channels)]
        for group in _with_channels_joined(group_measurements(chosen, per_epoch=True)):
            first = group.about["epoch"].fillna(0).eq(0).to_numpy()
            moved = group.about["allocation_shift"].fillna(0).gt(0).to_numpy()
            if not first.all():
                results.append(_within_processes(workload, group, first))
            if (first & ~moved).any() or not len(group):
                results.append(_between_processes(workload, group.where(first & ~moved), "unmoved"))
            if (first & moved).any():
                results.append(_between_processes(workload, group.where(first & moved), "moved"))
    return results


def outcome(results: Sequence[Matching]) -> Outcome:
    """Whether one statistic's matching survives moved allocations."""
    moved = next((each for each in results if each.placement == "moved"), None)
    still = [each for each in results if each is not moved]
    if any(each.nondeterministic_share == 0 and each.other_die_differs == 0 for each in results):
        return "no-leak"
    if moved is None or not moved.total:
        scored = [each for each in still if each.total]
        at_chance = scored and not any(each.identifies or each.accuracy == 1 for each in scored)
        return "no-leak" if at_chance else "not-tested"
    # Shuffled labels can score far below chance, so beating them may still be no better than guessing.
    if moved.identifies and (moved.binomial_p_value or 0) <= SIGNIFICANT:
        best = max((each.accuracy for each in still), default=0)
        return "survives" if moved.accuracy >= best - TOLERANCE else "weakened"
    if moved.correct == moved.total:
        return "too-few"
    if any(each.identifies for each in still):
        return "lost"
    return "too-few" if any(each.accuracy == 1 for each in still) else "no-leak"


def _with_channels_joined(groups: list[Measurements]) -> Iterator[Measurements]:
    families: dict[tuple, list[Measurements]] = {}
    for group in groups:
        families.setdefault((group.model, group.sm_count, group.protocol), []).append(group)
    for first, *others in families.values():
        yield from (first, *others)
        if others and all(each.about["unit_id"].equals(first.about["unit_id"]) for each in others):
            vectors = np.hstack([each.vectors for each in (first, *others)])
            yield replace(first, channel="joined", vectors=vectors, positions=np.arange(vectors.shape[1]))


def _described(workload: str, group: Measurements, placement: Placement) -> dict:
    return {
        **described(group),
        "workload": workload,
        "placement": placement,
        "nondeterministic_share": mean(group.about["nondeterministic_share"]),
        "drivers": group.about["driver"].nunique(),
    }


def _within_processes(workload: str, group: Measurements, first: np.ndarray) -> Matching:
    """Round n takes the nth process of every die: enrolled on its first epoch, tested on its later ones."""
    process = group.about.groupby(["gpu_uuid", "run_id", "unit_id"], sort=False, observed=True).ngroup()
    repeated = process.isin(process[~first])
    number = process.where(repeated).groupby(group.labels).rank(method="dense").to_numpy()
    rounds = [number == each for each in np.unique(number[repeated])]
    trial = enrol_then_match((group.where(mine & first), group.where(mine & ~first)) for mine in rounds)
    result = Matching(
        **_described(workload, group, "same-process"),
        chips=trial.chips,
        correct=trial.correct,
        total=trial.total,
        p_value=trial.p_value,
        binomial_p_value=trial.p_value,
        reason=trial.reason,
    )
    if group.channel != "sign":
        return result
    own, other = zip(*(differing_signs(group.where(mine)) for mine in rounds), strict=True)
    return replace(result, own_die_differs=mean(own), other_die_differs=mean(other))


def _between_processes(workload: str, group: Measurements, placement: Placement) -> Matching:
    pooled = pool(group)
    checks = [check for check in pooled.same_driver if check.total]
    result = Matching(
        **_described(workload, group, placement),
        chips=pooled.chips,
        correct=pooled.correct,
        total=pooled.total,
        p_value=pooled.p_value,
        binomial_p_value=by_guessing(pooled.correct or 0, pooled.total, pooled.chips)
        if pooled.total
        else None,
        reason=None if pooled.total else pooled.reason,
        same_driver_correct=sum(check.correct or 0 for check in checks) if checks else None,
        same_driver_total=sum(check.total or 0 for check in checks) or None,
    )
    if group.channel != "sign":
        return result
    own, other = differing_signs(group)
    result = replace(result, own_die_differs=own, other_die_differs=other)
    if not pooled.total:
        return result
    scores = pair_scores(group.vectors, group.labels, negated_hamming)
    apart = -scores.impostor
    # Equal distances leave only rounding as their variance.
    bits = ratio(apart.mean() * (1 - apart.mean()), apart.var()) if np.ptp(apart) else None
    return replace(result, capacity_bits=bits, eer=scores.eer, auc=scores.auc)
