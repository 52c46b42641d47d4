"""One comparison, as a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from fleet.analysis.verdicts.calibration import Calibration, Evidence, Thresholds, calibration_for, own_spread
from fleet.analysis.verdicts.matchers import score
from fleet.analysis.verdicts.templates import Template, preferred, templates

Answer = Literal["same", "different", "inconclusive"]
# Latency and sag both follow the clock. Measured at clocks further apart, one die may look like two.
CLOCK_TOLERANCE = 0.05


@dataclass(frozen=True)
class Verdict:
    """The same die if `score` is at most `threshold`, another if it is above `different_above`.

    `evidence` has the error rates and the number of dies behind them. An uncalibrated verdict has none.
    """

    verdict: Answer
    score: float | None = None
    threshold: float | None = None
    different_above: float | None = None
    calibrated: bool = False
    evidence: Evidence | None = None
    notes: tuple[str, ...] = ()


def judge(before: pd.DataFrame, after: pd.DataFrame, calibrations: Sequence[Calibration]) -> Verdict:
    """Whether two sets of fingerprint rows, of one GPU each, are of one die."""
    earlier, later = templates(before), templates(after)
    if not earlier or not later:
        return Verdict("inconclusive", notes=("There is no fingerprint to compare.",))
    shared = {each.kind.protocol for each in earlier} & {each.kind.protocol for each in later}
    enrolled, seen = (
        preferred([each for each in side if each.kind.protocol in shared] or side)[-1]
        for side in (earlier, later)
    )
    return decide(enrolled, seen, calibrations)


def decide(enrolled: Template, seen: Template, calibrations: Sequence[Calibration]) -> Verdict:
    if settled := _without_score(enrolled, seen):
        return settled
    thresholds, evidence = yardstick([enrolled, seen], calibrations)
    if thresholds is None:
        note = "This model has no calibration, and one measurement shows no spread. Measure at least twice."
        return Verdict("inconclusive", notes=(note,))
    assert enrolled.matcher
    centres = (enrolled.matcher.centres([each.channels]) for each in (enrolled, seen))
    value = float(score(enrolled.matcher.apart(*centres), thresholds.scales)[0])
    return verdict_at(value, enrolled, seen, thresholds, evidence)


def yardstick(
    of_one_kind: Sequence[Template], calibrations: Sequence[Calibration]
) -> tuple[Thresholds | None, Evidence | None]:
    matcher = of_one_kind[0].matcher
    assert matcher
    if calibration := calibration_for(of_one_kind[0], matcher, calibrations):
        return calibration.thresholds, calibration.evidence
    return own_spread(of_one_kind, matcher), None


def verdict_at(
    value: float, enrolled: Template, seen: Template, thresholds: Thresholds, evidence: Evidence | None
) -> Verdict:
    answer: Answer = (
        "same"
        if value <= thresholds.same
        else "different"
        if value > thresholds.different
        else "inconclusive"
    )
    notes = _changes(enrolled, seen)
    if answer == "different" and clocks_differ(enrolled, seen):
        answer = "inconclusive"
        notes.append(
            f"The clock was {enrolled.sm_clock_mhz:.0f} MHz and is now {seen.sm_clock_mhz:.0f} MHz, "
            "which alone could explain the difference."
        )
    if evidence is None:
        notes.append("Uncalibrated: judged against the die's own spread, with no known error rate.")
    return Verdict(
        answer, value, thresholds.same, thresholds.different, evidence is not None, evidence, tuple(notes)
    )


def clocks_differ(one: Template, other: Template) -> bool:
    first, second = one.sm_clock_mhz, other.sm_clock_mhz
    return bool(first and second and abs(first - second) > CLOCK_TOLERANCE * max(first, second))


def _without_score(enrolled: Template, seen: Template) -> Verdict | None:
    def undecided(note: str) -> Verdict:
        return Verdict("inconclusive", notes=(note, *_changes(enrolled, seen)))

    for template, name in ((seen, "The GPU"), (enrolled, "The earlier GPU")):
        if template.impairment:
            return undecided(f"{name} {template.impairment}, which changes a fingerprint.")
    was, now = enrolled.kind, seen.kind
    if was.replayed != now.replayed:
        return undecided("A replayed fingerprint is never compared with a real one.")
    if was.product != now.product:
        note = f"It was {was.model} with {was.sm_count} SMs, and is now {now.model} with {now.sm_count}."
        return Verdict("different", notes=(note,))
    if not enrolled.measured_like(seen):
        return undecided(
            f"Protocol {was.protocol} cannot be compared with {now.protocol}. Enrol the die again."
        )
    return None


def _changes(enrolled: Template, seen: Template) -> list[str]:
    versions = {"driver": (enrolled.driver, seen.driver), "compiler": (enrolled.compiler, seen.compiler)}
    return [
        f"The {name} changed from {was} to {now}; no error rate was measured across such a change."
        for name, (was, now) in versions.items()
        if was and now and was != now
    ]
