"""Does a die that is hot from a full load still match its cold self?"""

from dataclasses import dataclass

import numpy as np

from fleet.analysis.matching import leave_one_out, why_not_matchable
from fleet.analysis.measurements import Measurements
from fleet.analysis.study.trials import ChannelTrial, channel_trial


@dataclass(frozen=True, kw_only=True)
class HotAgainstCold(ChannelTrial):
    """`baseline_*` is leave-one-out among the enrolled, cold measurements."""

    baseline_correct: int | None
    baseline_total: int | None
    notes: list[str]


def hot_against_cold(group: Measurements) -> HotAgainstCold | None:
    hot = group.under("stressed")
    if not len(hot):
        return None
    cold, from_same_process = _enrolment(group.under("baseline"), hot)
    baseline = (
        None if why_not_matchable(cold.vectors, cold.labels) else leave_one_out(cold.vectors, cold.labels)
    )
    note = (
        f"Dies enrolled from the process that was then loaded, which is an easier test: {from_same_process}."
    )
    return HotAgainstCold(
        **vars(channel_trial(cold, hot)),
        baseline_correct=baseline.correct if baseline else None,
        baseline_total=baseline.total if baseline else None,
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
