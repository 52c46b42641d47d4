"""Whether each GPU's UUID and fingerprint tell the same story from one visit to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd

from fleet.analysis.distances import distances
from fleet.analysis.measurements import Measurements, is_set
from fleet.analysis.vectors import spans as slices
from fleet.analysis.verdicts.calibration import Calibration, vouches_for
from fleet.analysis.verdicts.decision import Verdict, judge
from fleet.analysis.visits import visit_means, visit_numbers

Outcome = Literal["agrees", "swapped", "inconclusive", "renamed", "new"]
_OUTCOMES: dict[str, Outcome] = {"same": "agrees", "different": "swapped", "inconclusive": "inconclusive"}


@dataclass(frozen=True)
class GpuCheck:
    """A visit against the one before it.

    agrees: same UUID, same die. swapped: same UUID, another die. renamed: a known die under a new UUID.
    new: neither is known. `matches` is the other UUID under which the die now present was seen before.
    """

    host: str | None
    gpu_uuid: str
    model: str
    run_id: str
    measured_at: datetime | None
    restart: str | None
    outcome: Outcome
    earlier_run_id: str | None = None
    score: float | None = None
    threshold: float | None = None
    calibrated: bool | None = None
    matches: str | None = None
    notes: list[str] = field(default_factory=list)


def check_gpus(
    rows: pd.DataFrame,
    groups: Sequence[Measurements],
    visits: pd.DataFrame,
    calibrations: Sequence[Calibration],
) -> tuple[list[GpuCheck], np.ndarray]:
    """Checks every visit that has one to be compared with, and every UUID that is new to a known host.

    Also gives each visit's origin: the first visit that it leads back to without a swap.
    """
    # Sorted once, so that a visit is a slice: picking scattered rows from a long frame is slow.
    numbers = visit_numbers(rows, visits)
    rows = rows.iloc[np.argsort(numbers, kind="stable")]
    spans = [slice(*ends) for ends in pairwise(np.searchsorted(np.sort(numbers), range(len(visits) + 1)))]
    protocols = rows["protocol"].to_numpy(dtype=object)
    disturbed = is_set(rows, "busy") | is_set(rows, "throttled")
    visits = visits.assign(
        protocols=[set(protocols[span]) for span in spans],
        disturbed=[disturbed[span].all() for span in spans],
    )

    def compare(earlier: int, later: int) -> Verdict:
        return judge(rows.iloc[spans[earlier]], rows.iloc[spans[later]], calibrations)

    checks, origins = {}, np.arange(len(visits))
    for visit, before in _pairs(visits):
        host, time = (None if pd.isna(value) else value for value in (visit.host, visit.measured_at))
        check = GpuCheck(host, visit.gpu_uuid, visit.model, visit.run_id, time, visit.restart, "new")
        if before is not None:
            verdict = compare(before.Index, visit.Index)
            check = replace(
                check,
                outcome=_OUTCOMES[verdict.verdict],
                earlier_run_id=before.run_id,
                score=verdict.score,
                threshold=verdict.threshold,
                calibrated=verdict.calibrated,
                notes=list(verdict.notes),
            )
            if check.outcome != "swapped":
                origins[visit.Index] = origins[before.Index]
        checks[visit.Index] = check

    strangers = [number for number, check in checks.items() if check.outcome in ("swapped", "new")]
    for number, candidates in _look_alikes(strangers, groups, visits).items():
        for other in candidates:
            if (verdict := compare(other, number)).verdict == "same":
                earlier = visits.iloc[:number]
                dies = earlier["gpu_uuid"][earlier["model"] == checks[number].model].nunique()
                checks[number] = _recognised(checks[number], visits.at[other, "gpu_uuid"], verdict, dies)
                break
    return list(checks.values()), origins


def _recognised(check: GpuCheck, uuid: str, verdict: Verdict, comparisons: int) -> GpuCheck:
    if not vouches_for(verdict.evidence, comparisons):
        check = replace(check, notes=[*check.notes, f"A match among {comparisons:,} dies can be chance."])
    return replace(check, outcome="renamed" if check.outcome == "new" else "swapped", matches=uuid)


def _pairs(visits: pd.DataFrame) -> Iterator[tuple[Any, Any]]:
    """Each visit with the one to compare it with, or with None if its UUID is new to a known host."""
    history: dict[str, list[Any]] = {}
    first_run: dict[str, str] = {}
    for visit in visits.itertuples():
        seen = history.setdefault(visit.gpu_uuid, [])
        known_host = first_run.setdefault(str(visit.host), visit.run_id) != visit.run_id
        if before := _reference(visit, seen):
            yield visit, before
        elif not seen and (visit.restart or (known_host and visit.source != "imported")):
            yield visit, None
        seen.append(visit)


def _reference(visit: Any, seen: Sequence[Any]) -> Any:
    """The latest comparable visit of this UUID: an undisturbed one on the same host, if there is one."""
    fallbacks: dict[tuple[bool, bool], Any] = {}
    for other in reversed(seen):
        elsewhere = str(other.host) != str(visit.host)
        # One UUID on two hosts in one run is a duplicate, and no change over time.
        duplicate = elsewhere and other.run_id == visit.run_id and visit.source != "imported"
        if duplicate or (other.model == visit.model and other.protocols.isdisjoint(visit.protocols)):
            continue
        if not elsewhere and not other.disturbed:
            return other
        fallbacks.setdefault((other.disturbed, elsewhere), other)
    return fallbacks[min(fallbacks)] if fallbacks else None


def _look_alikes(
    strangers: Sequence[int], groups: Sequence[Measurements], visits: pd.DataFrame
) -> dict[int, list[int]]:
    """For each of these visits, the nearest earlier visit under another UUID, by each channel."""
    found: dict[int, dict[int, None]] = {number: {} for number in strangers}
    uuids = pd.factorize(visits["gpu_uuid"])[0]
    for group in groups if strangers else []:
        numbers, means = visit_means(group, visits)
        rows = np.flatnonzero(np.isin(numbers, strangers))
        for block in slices(len(rows), 1, 512):
            for row, apart in zip(rows[block], distances(means[rows[block]], means), strict=True):
                others = np.flatnonzero(uuids[numbers[:row]] != uuids[numbers[row]])
                if len(others):
                    found[numbers[row]][numbers[others[apart[others].argmin()]]] = None
    return {number: list(candidates) for number, candidates in found.items()}
