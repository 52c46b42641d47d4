"""Matching across restarts, as published, and drift from visit to visit."""

from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np
import pandas as pd

from fleet.analysis.matching import Confusion, Matches, is_constant, match
from fleet.analysis.measurements import Measurements
from fleet.analysis.visits import visit_means, visit_numbers


@dataclass(frozen=True)
class AcrossRestart:
    """`chips` counts the enrolled dies. A figure that the data cannot give is None, and `reason` says why."""

    model: str
    sm_count: int | None
    protocol: str
    channel: str
    restart: str
    chips: int
    left_out: dict[str, int]
    correct: int | None = None
    total: int | None = None
    margin: float | None = None
    confusions: list[Confusion] = field(default_factory=list)
    reason: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DriftPoint:
    gpu_uuid: str
    run_id: str
    measured_at: datetime
    restart: str | None
    distance: float


@dataclass(frozen=True)
class Drift:
    """Root-mean-square distances from each GPU's first visit; `neighbour_distance` gives them a scale."""

    model: str
    sm_count: int | None
    protocol: str
    channel: str
    chips: int
    later_visits: int
    median_distance: float
    largest_distance: float
    neighbour_distance: float | None
    points: list[DriftPoint]


def across_restarts(group: Measurements, visits: pd.DataFrame) -> list[AcrossRestart]:
    """One result for each kind of restart. Each run is matched against its own enrolment."""
    kinds = visits["restart"].reindex(visit_numbers(group.about, visits)).to_numpy()
    return [_across(group, kinds == kind, kind) for kind in sorted(set(kinds[pd.notna(kinds)]))]


def _across(group: Measurements, after: np.ndarray, kind: str) -> AcrossRestart:
    labels, runs = group.labels, group.about["run_id"]
    baseline = group.about["condition"].isin(["baseline"]).to_numpy()
    enrolled_dies: set[str] = set()
    outcomes, reasons = [], []
    for run in runs[after].unique():
        in_run = runs.isin([run]).to_numpy()
        tested, enrolled = after & in_run, baseline & in_run
        # Files from before and after a restart may have been imported apart.
        elsewhere = set(labels[tested]) - set(labels[enrolled])
        if not enrolled.any() or group.about["source"][tested].eq("imported").any():
            enrolled |= baseline & group.about["gpu_uuid"].isin(elsewhere).to_numpy()
        enrolled_dies.update(labels[enrolled])
        if reason := _why_not(group.vectors[enrolled], labels[enrolled]):
            reasons.append(reason)
        else:
            outcomes.append(
                match(group.vectors[enrolled], labels[enrolled], group.vectors[tested], labels[tested])
            )

    key = group.model, group.sm_count, group.protocol, group.channel
    result = AcrossRestart(*key, kind, len(enrolled_dies), group.left_out)
    if not outcomes:
        return replace(result, reason=reasons[0])
    matches = Matches(*map(np.concatenate, zip(*(vars(each).values() for each in outcomes), strict=True)))
    if not matches.total:
        return replace(result, reason="No UUID seen after the restart was measured before it.")
    unscored = int(after.sum()) - matches.total
    return replace(
        result,
        correct=matches.correct,
        total=matches.total,
        margin=matches.margin,
        confusions=matches.confusions,
        reason=None
        if matches.margin is not None
        else "Before and after are identical, so there is no margin.",
        notes=[f"Not scored ({unscored:,}): the UUID was not enrolled, or no other die was."]
        if unscored
        else [],
    )


def _why_not(enrolled: np.ndarray, labels: np.ndarray) -> str | None:
    if not len(labels):
        return "Nothing was measured before the restart."
    if len(set(labels)) == 1:
        return "Only one die was enrolled, so it is always the nearest; see that GPU's own verdict."
    if is_constant(enrolled):
        return "The channel is constant: every enrolled measurement is the same."
    return None


def drift(group: Measurements, visits: pd.DataFrame) -> Drift | None:
    """None unless some GPU was visited twice at a known time."""
    numbers, means = visit_means(group, visits)
    seen = visits.loc[numbers].assign(row=np.arange(len(numbers))).dropna(subset="measured_at")
    seen = seen.assign(first=seen.groupby("gpu_uuid")["row"].transform("first"))
    again = seen[seen["gpu_uuid"].duplicated(keep=False)]
    if again.empty or not means.shape[1]:
        return None
    scale = np.sqrt(means.shape[1])
    apart = np.array([np.linalg.norm(means[v.row] - means[v.first]) / scale for v in again.itertuples()])
    later = apart[(again["row"] != again["first"]).to_numpy()]
    firsts = seen.drop_duplicates("gpu_uuid")
    dies, enrolled = firsts["gpu_uuid"].to_numpy(dtype=object), means[firsts["row"]]
    neighbours = match(enrolled, dies, enrolled, dies).other / scale
    return Drift(
        group.model,
        group.sm_count,
        group.protocol,
        group.channel,
        chips=again["gpu_uuid"].nunique(),
        later_visits=len(later),
        median_distance=float(np.median(later)),
        largest_distance=float(later.max()),
        neighbour_distance=float(np.median(neighbours)) if len(dies) > 1 else None,
        points=[
            DriftPoint(visit.gpu_uuid, visit.run_id, visit.measured_at, visit.restart, float(distance))
            for visit, distance in zip(again.itertuples(), apart, strict=True)
        ],
    )
