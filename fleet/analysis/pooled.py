"""How well the dies of one model are told apart by one channel, with all their measurements pooled."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.pool import AsyncResult, ThreadPool

import numpy as np
from threadpoolctl import threadpool_limits

from fleet.analysis.distances import PAIR_LIMIT
from fleet.analysis.matching import (
    SIGNIFICANT,
    Confusion,
    Guesses,
    Separation,
    leave_one_out,
    permutation_test,
    separation,
    why_not_matchable,
)
from fleet.analysis.measurements import Measurements
from fleet.analysis.survey import survey

# A channel that tells nobody apart confuses nearly every pair of dies.
MOST_CONFUSIONS = 10_000
# Each holds a few hundred megabytes.
MOST_THREADS = 3


@dataclass(frozen=True)
class DriverCheck:
    """The same test among the dies that share a driver, where the driver cannot be what tells them apart."""

    driver: str
    chips: int
    correct: int | None = None
    total: int | None = None
    separation: float | None = None
    pairwise_separation: float | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Pooled:
    """A figure that the data cannot give is None, and `reason` says why."""

    model: str
    sm_count: int | None
    protocol: str
    channel: str
    chips: int
    measurements: int
    drivers: list[str]
    gpu_seconds: float | None
    left_out: dict[str, int]
    correct: int | None = None
    total: int | None = None
    accuracy: float | None = None
    chance: float | None = None
    separation: float | None = None
    pairwise_separation: float | None = None
    worst_case_separation: float | None = None
    share_well_apart: float | None = None
    p_value: float | None = None
    confusions: list[Confusion] = field(default_factory=list)
    same_driver: list[DriverCheck] = field(default_factory=list)
    sampled: list[str] = field(default_factory=list)
    reason: str | None = None
    notes: list[str] = field(default_factory=list)


def pool(group: Measurements) -> Pooled:
    return pool_each([group])[0]


def pool_each(groups: Sequence[Measurements]) -> list[Pooled]:
    """The work is many small products, which threads of our own share out far better than BLAS does."""
    # Unlike an executor, this pool does not make Ctrl-C wait for the work in hand.
    with threadpool_limits(1, "blas"), ThreadPool(min(os.cpu_count() or 1, MOST_THREADS)) as workers:
        started = {
            at: (workers.apply_async(_overall, [group]), _start_driver_checks(workers, group))
            for at, group in sorted(enumerate(groups), key=lambda item: -item[1].vectors.size)
        }
        return [_with_drivers(*started[at]) for at in range(len(groups))]


def _overall(group: Measurements) -> Pooled:
    labels = group.labels
    seconds = group.about["gpu_seconds"].mean()
    described = Pooled(
        group.model,
        group.sm_count,
        group.protocol,
        group.channel,
        chips=len(set(labels)),
        measurements=len(group),
        drivers=sorted(group.about["driver"].dropna().unique()),
        gpu_seconds=float(seconds) if np.isfinite(seconds) else None,
        left_out=group.left_out,
    )
    if reason := why_not_matchable(group.vectors, labels):
        return replace(described, reason=reason)

    matches, apart = _tested(group)
    confusions = matches.confusions(MOST_CONFUSIONS + 1)
    test = permutation_test(group.vectors, labels)
    sampled, notes = [], []
    if unscored := len(group) - matches.total:
        notes.append(
            f"Dies measured only once ({unscored:,}) can be confused with others, but are not scored."
        )
    if len(confusions) > MOST_CONFUSIONS:
        notes.append(f"Only the {MOST_CONFUSIONS:,} commonest confusions are listed.")
    if test.sampled:
        sampled.append("p_value")
        notes.append(f"The permutation test uses a seeded sample of {test.measurements:,} measurements.")
    if apart.sampled:
        sampled.append("pairwise_separation")
        notes.append(f"The pairwise separation uses a seeded sample of {PAIR_LIMIT:,} measurements.")
    if max(described.chips, group.about["gpu_uuid"].value_counts().max()) > PAIR_LIMIT:
        sampled.append("separation")
        notes.append(f"The separation uses a seeded sample of {PAIR_LIMIT:,} dies, or measurements of a die.")
    if apart.centroid is None:
        reason = "Each die's repeats are identical, so there is no spread to measure the separation by."
    return replace(
        described,
        correct=matches.correct,
        total=matches.total,
        accuracy=matches.correct / matches.total,
        chance=1 / described.chips,
        separation=apart.centroid,
        pairwise_separation=apart.pairwise,
        worst_case_separation=apart.worst_case,
        share_well_apart=apart.share_well_apart,
        p_value=test.p_value,
        confusions=confusions[:MOST_CONFUSIONS],
        sampled=sampled,
        reason=reason,
        notes=notes,
    )


def _start_driver_checks(workers: ThreadPool, group: Measurements) -> list[AsyncResult[DriverCheck]] | None:
    """None if all ran on one driver, so that the overall result is that driver's too."""
    drivers = group.about["driver"]
    if drivers.nunique(dropna=False) == 1 and drivers.notna().all():
        return None
    return [
        workers.apply_async(_within_driver, [group, driver]) for driver in sorted(drivers.dropna().unique())
    ]


def _with_drivers(overall: AsyncResult[Pooled], started: list[AsyncResult[DriverCheck]] | None) -> Pooled:
    whole = overall.get()
    if whole.total is None:
        return whole
    if started is None:
        figures = whole.correct, whole.total, whole.separation, whole.pairwise_separation
        return replace(
            whole, same_driver=[DriverCheck(whole.drivers[0], whole.chips, *figures, whole.reason)]
        )
    checks, notes = [check.get() for check in started], list(whole.notes)
    if all(check.total is None for check in checks):
        notes.append("No two dies could be compared on one driver, so the driver may be what differs.")
    return replace(whole, same_driver=checks, notes=notes)


def told_apart(results: Sequence[Pooled]) -> bool:
    """Whether any of these beats shuffled labels, allowing for how many were tried (Bonferroni)."""
    p_values = [result.p_value for result in results if result.p_value is not None]
    return any(p_value * len(p_values) <= SIGNIFICANT for p_value in p_values)


def _tested(group: Measurements) -> tuple[Guesses, Separation]:
    labels = group.labels
    dies = survey(group.vectors, labels)
    return leave_one_out(group.vectors, labels, dies), separation(group.vectors, labels, dies)


def _within_driver(group: Measurements, driver: str) -> DriverCheck:
    part = group.where(group.about["driver"].isin([driver]))
    chips = len(set(part.labels))
    if reason := why_not_matchable(part.vectors, part.labels):
        return DriverCheck(driver, chips, reason=reason)
    matches, apart = _tested(part)
    return DriverCheck(driver, chips, matches.correct, matches.total, apart.centroid, apart.pairwise)
