"""Does a die that is hot from a full load still match its cold self?"""

from dataclasses import dataclass, field

import numpy as np

from fleet.analysis.matching import leave_one_out, why_not_matchable
from fleet.analysis.measurements import Measurements
from fleet.analysis.study.trials import enrol_then_match


@dataclass(frozen=True)
class HotAgainstCold:
    """`baseline_*` is leave-one-out among the enrolled, cold measurements."""

    model: str
    sm_count: int | None
    protocol: str
    channel: str
    chips: int
    correct: int | None
    total: int | None
    margin: float | None
    p_value: float | None
    reason: str | None
    baseline_correct: int | None
    baseline_total: int | None
    left_out: dict[str, int]
    notes: list[str] = field(default_factory=list)


def hot_against_cold(group: Measurements) -> HotAgainstCold | None:
    hot = group.under("stressed")
    if not len(hot):
        return None
    cold, from_same_process = _enrolment(group.under("baseline"), hot)
    trial = enrol_then_match([(cold, hot)])
    baseline = (
        None if why_not_matchable(cold.vectors, cold.labels) else leave_one_out(cold.vectors, cold.labels)
    )
    note = (
        f"Dies enrolled from the process that was then loaded, which is an easier test: {from_same_process}."
    )
    return HotAgainstCold(
        group.model,
        group.sm_count,
        group.protocol,
        group.channel,
        **vars(trial),
        baseline_correct=baseline.correct if baseline else None,
        baseline_total=baseline.total if baseline else None,
        left_out=group.left_out,
        notes=[note] if from_same_process else [],
    )


def _enrolment(cold: Measurements, hot: Measurements) -> tuple[Measurements, int]:
    """Other processes of the loaded runs; for a die with none, other runs; failing that, its own process."""
    processes = ["run_id", "unit_id"]
    own = cold.about.set_index(processes).index.isin(hot.about.set_index(processes).index)
    chosen = cold.about["run_id"].isin(hot.about["run_id"]).to_numpy() & ~own
    for fallback in (~own, own):
        lacking = list(set(hot.labels) - set(cold.labels[chosen]))
        chosen = chosen | (fallback & np.isin(cold.labels, lacking))
    return cold.where(chosen), len(set(cold.labels[chosen & own]))
