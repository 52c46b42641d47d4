"""The published forgery score: how close launch settings bring one die's P2 to another's enrolment."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fleet.analysis.distances import centroids, members_of, pairs
from fleet.analysis.measurements import Measurements, is_set
from fleet.analysis.study.trials import mean

KNOBS = ["blocks", "threads", "chain", "delay", "shared_bytes", "counter_offset"]
FEWEST_POINTS = 4
# The active probe under this protocol, at any number of launches, is the canonical setting.
CANONICAL_PROTOCOL = "published-4096x128-fma15000-"


@dataclass(frozen=True)
class Attempt:
    """The best that one setting did. `honest` is how alike the same two dies are with no forging."""

    setting: dict[str, int]
    sweep: str
    score: float
    attacker: str
    victim: str
    honest: float


@dataclass(frozen=True)
class Forgery:
    """Scores are correlations. `impostor_*` compares two honest dies' enrolments.

    A few dies say little of how alike two can be, so `fingerprinted_*` does the same for all the dies
    that the active probe has measured under the canonical setting.
    """

    model: str
    sm_count: int | None
    chips: int
    settings: int
    left_out: int
    genuine_pairs: int = 0
    genuine_mean: float | None = None
    genuine_floor: float | None = None
    genuine_other_settings: float | None = None
    impostor_mean: float | None = None
    impostor_best: float | None = None
    fingerprinted_chips: int = 0
    fingerprinted_best: float | None = None
    best_forgery: float | None = None
    best_published_forgery: float | None = None
    reaches_floor: bool | None = None
    attempts: list[Attempt] = field(default_factory=list)
    reason: str | None = None


def score_forgeries(rows: pd.DataFrame, fingerprints: Sequence[Measurements]) -> list[Forgery]:
    models = rows.groupby(["model", "sm_count"], dropna=False, observed=True)
    return [_with_honest_dies(_score(part), fingerprints) for _, part in models]


def _with_honest_dies(result: Forgery, fingerprints: Sequence[Measurements]) -> Forgery:
    groups = [
        group.under("baseline")
        for group in fingerprints
        if (group.model, group.sm_count, group.channel) == (result.model, result.sm_count, "p2")
        and str(group.protocol).startswith(CANONICAL_PROTOCOL)
    ]
    largest = max(groups, key=lambda group: len(set(group.labels)), default=None)
    if largest is None or len(set(largest.labels)) < 2 or largest.vectors.shape[1] < FEWEST_POINTS:
        return result
    dies, enrolled = centroids(_standardised(largest.vectors.astype(float)), largest.labels)
    best = np.fmax.reduce(pairs(correlations(enrolled, enrolled)))
    return replace(result, fingerprinted_chips=len(dies), fingerprinted_best=mean([best]))


def _score(given: pd.DataFrame) -> Forgery:
    rows = _usable(given)
    model, sm_count = given.iloc[0][["model", "sm_count"]]
    result = Forgery(
        model,
        None if pd.isna(sm_count) else int(sm_count),
        chips=rows["gpu_uuid"].nunique(),
        settings=len(rows.drop_duplicates(KNOBS)),
        left_out=len(given) - len(rows),
    )
    if rows.empty:
        return replace(result, reason="No die has a usable measurement of the canonical setting.")
    vectors = _standardised(np.stack(list(rows["values"])).astype(float))
    canonical = (rows["sweep"] == "canonical").to_numpy()
    dies = members_of(rows["gpu_uuid"].to_numpy(dtype=object))
    runs = [vectors[mine[canonical[mine]]] for mine in dies.values()]
    enrolled = np.array([np.ma.masked_invalid(each).mean(axis=0).filled(np.nan) for each in runs])

    genuine = np.concatenate([pairs(correlations(each, each)) for each in runs])
    genuine = genuine[np.isfinite(genuine)]
    honest = correlations(enrolled, enrolled)
    own, best, victims = np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(len(rows), dtype=int)
    for attacker, mine in enumerate(dies.values()):
        scores = correlations(vectors[mine], enrolled)
        own[mine], scores[:, attacker] = scores[:, attacker], np.nan
        scores = np.nan_to_num(scores, nan=-np.inf)
        best[mine], victims[mine] = scores.max(axis=1), scores.argmax(axis=1)
    result = replace(
        result,
        genuine_pairs=len(genuine),
        genuine_mean=mean(genuine),
        genuine_floor=float(genuine.min()) if len(genuine) else None,
        genuine_other_settings=mean(own[~canonical]),
    )

    names = list(dies)
    scored = rows.assign(score=best, victim=victims)[np.isfinite(best)].sort_values("score", ascending=False)
    if scored.empty or mean(pairs(honest)) is None:
        return replace(result, reason="A forgery takes two dies of one model: an attacker and a victim.")
    attempts = [
        Attempt(
            {knob: int(row[knob]) for knob in KNOBS},
            row["sweep"],
            row["score"],
            row["gpu_uuid"],
            names[row["victim"]],
            float(honest[names.index(row["gpu_uuid"]), row["victim"]]),
        )
        for row in scored.drop_duplicates(KNOBS).to_dict("records")
    ]
    floor = result.genuine_floor
    return replace(
        result,
        impostor_mean=mean(pairs(honest)),
        impostor_best=float(np.nanmax(pairs(honest))),
        best_forgery=attempts[0].score,
        best_published_forgery=next((each.score for each in attempts if each.sweep != "wide"), None),
        reaches_floor=None if floor is None else attempts[0].score >= floor,
        attempts=attempts,
        reason="No die ran the canonical setting twice, so there is no genuine floor."
        if floor is None
        else None,
    )


def _usable(rows: pd.DataFrame) -> pd.DataFrame:
    """Complete rows of idle GPUs, from the dies that can be enrolled."""
    rows = rows[~is_set(rows, "busy")].dropna(subset=["values", "sweep", *KNOBS])
    rows = rows.loc[[np.isfinite(values).sum() >= FEWEST_POINTS for values in rows["values"]]]
    lengths = rows["values"].map(len)
    rows = rows[lengths.isin(lengths.mode()[:1])]
    return rows[rows["gpu_uuid"].isin(rows["gpu_uuid"][rows["sweep"] == "canonical"])]


def _standardised(vectors: np.ndarray) -> np.ndarray:
    vectors = np.where(np.isfinite(vectors), vectors, np.nan)
    centred = vectors - np.nanmean(vectors, axis=1, keepdims=True)
    return centred / (np.nanstd(vectors, axis=1, keepdims=True) + 1e-12)


def correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Pearson, row against row, over the positions that both have. NaN where too few or flat."""
    has_left, has_right = np.isfinite(left).astype(float), np.isfinite(right).astype(float).T
    left, right = np.nan_to_num(left), np.nan_to_num(right).T
    points, left_sum, right_sum = has_left @ has_right, left @ has_right, has_left @ right
    together = points * (left @ right) - left_sum * right_sum
    spreads = (points * (left**2 @ has_right) - left_sum**2) * (points * (has_left @ right**2) - right_sum**2)
    usable = (points >= FEWEST_POINTS) & (spreads > 1e-9)
    return np.where(usable, together / np.sqrt(np.where(usable, spreads, 1)), np.nan)
