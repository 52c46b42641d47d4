"""Matching across restarts, as published, and drift from visit to visit."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from fleet.analysis.matching import match
from fleet.analysis.measurements import Measurements
from fleet.analysis.study.trials import enrol_then_match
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
    correct: int | None
    total: int | None
    margin: float | None
    left_out: dict[str, int]
    reason: str | None
    notes: list[str]


@dataclass(frozen=True)
class DriftPoint:
    gpu_uuid: str
    run_id: str
    measured_at: datetime
    restart: str | None
    distance: float


@dataclass(frozen=True)
class Drift:
    """Root-mean-square distances from each GPU's first visit; `neighbour_distance` gives them a scale.

    Every visit is a point. The other figures leave out the `other_die_visits`, which are no drift.
    """

    model: str
    sm_count: int | None
    protocol: str
    channel: str
    chips: int
    later_visits: int
    other_die_visits: int
    median_distance: float | None
    largest_distance: float | None
    neighbour_distance: float | None
    points: list[DriftPoint]


def across_restarts(group: Measurements, visits: pd.DataFrame) -> list[AcrossRestart]:
    """One result for each kind of restart. Each run is matched against its own enrolment."""
    kinds = visits["restart"].reindex(visit_numbers(group.about, visits)).to_numpy()
    return [_across(group, kinds == kind, kind) for kind in sorted(set(kinds[pd.notna(kinds)]))]


def _across(group: Measurements, after: np.ndarray, kind: str) -> AcrossRestart:
    trial = enrol_then_match(_rounds(group, after))
    reason, notes = trial.reason, []
    if trial.total and trial.margin is None:
        reason = "Before and after are identical, so there is no margin."
    if trial.total and (unscored := int(after.sum()) - trial.total):
        notes.append(f"Not scored ({unscored:,}): the UUID was not enrolled, or no other die was.")
    key = group.model, group.sm_count, group.protocol, group.channel
    figures = trial.chips, trial.correct, trial.total, trial.margin
    return AcrossRestart(*key, kind, *figures, group.left_out, reason, notes)


def _rounds(group: Measurements, after: np.ndarray) -> Iterator[tuple[Measurements, Measurements]]:
    about = group.about
    baseline = about["condition"].isin(["baseline"])
    for run in about["run_id"][after].unique():
        in_run = about["run_id"].isin([run])
        tested, enrolled = group.where(in_run & after), in_run & baseline
        # Files from before and after a restart may have been imported apart.
        if tested.about["source"].eq("imported").any():
            enrolled |= baseline & about["gpu_uuid"].isin(
                set(tested.labels) - set(about["gpu_uuid"][enrolled])
            )
        yield group.where(enrolled), tested


def drift(group: Measurements, visits: pd.DataFrame, origins: np.ndarray) -> Drift | None:
    """None unless some GPU was visited twice at a known time."""
    numbers, means = visit_means(group, visits)
    seen = visits.loc[numbers].assign(row=np.arange(len(numbers))).dropna(subset="measured_at")
    seen = seen.assign(first=seen.groupby("gpu_uuid")["row"].transform("first"))
    again = seen[seen["gpu_uuid"].duplicated(keep=False)]
    if again.empty or not means.shape[1]:
        return None
    scale = np.sqrt(means.shape[1])
    apart = np.array([np.linalg.norm(means[v.row] - means[v.first]) / scale for v in again.itertuples()])
    same_die = origins[numbers[again["row"]]] == origins[numbers[again["first"]]]
    later = apart[same_die & (again["row"] != again["first"]).to_numpy()]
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
        other_die_visits=int((~same_die).sum()),
        median_distance=float(np.median(later)) if len(later) else None,
        largest_distance=float(later.max()) if len(later) else None,
        neighbour_distance=float(np.median(neighbours)) if len(dies) > 1 else None,
        points=[
            DriftPoint(visit.gpu_uuid, visit.run_id, visit.measured_at, visit.restart, float(distance))
            for visit, distance in zip(again.itertuples(), apart, strict=True)
        ],
    )
