"""One comparison, as a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from fleet.analysis.verdicts.calibration import Calibration, Evidence, Thresholds, calibration_for, own_spread
from fleet.analysis.verdicts.matchers import Matcher, family, matcher_for, score
from fleet.analysis.verdicts.templates import Template, preferred, templates

if TYPE_CHECKING:
    import pandas as pd

Answer = Literal["same", "different", "inconclusive"]
# Latency and sag both follow the clock. Measured at clocks further apart, one die may look like two.
CLOCK_TOLERANCE = 0.05
UNCALIBRATED = (
    "Uncalibrated: no error rate has been measured for this model, so take the answer as strong evidence "
    "and not as proof, and measure again before you act on it."
)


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


def judge(before: "pd.DataFrame", after: "pd.DataFrame", calibrations: Sequence[Calibration]) -> Verdict:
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
    matcher = shared_matcher(enrolled, seen)
    assert matcher
    thresholds, evidence = thresholds_of(enrolled, matcher, calibrations)
    centres = (matcher.centres([each.channels]) for each in (enrolled, seen))
    value = float(score(matcher.apart(*centres), thresholds.scales)[0])
    return verdict_at(value, enrolled, seen, thresholds, evidence)


def comparable(one: Template, other: Template) -> bool:
    """Whether a score can be had."""
    return _without_score(one, other) is None


def shared_matcher(one: Template, other: Template) -> Matcher | None:
    if family(one.kind.protocol) != family(other.kind.protocol):
        return None
    return matcher_for(one.channels.keys() & other.channels.keys())


def thresholds_of(
    enrolled: Template, matcher: Matcher, calibrations: Sequence[Calibration]
) -> tuple[Thresholds, Evidence | None]:
    if calibration := calibration_for(enrolled, matcher, calibrations):
        return calibration.thresholds, calibration.evidence
    spread = own_spread([enrolled if len(enrolled) > 1 else _twice(enrolled)], matcher)
    assert spread
    return spread, None


def _twice(template: Template) -> Template:
    return replace(template, channels={name: values[[0, 0]] for name, values in template.channels.items()})


def too_noisy(template: Template, calibrations: Sequence[Calibration]) -> str | None:
    """Why these measurements cannot be enrolled yet, if so: completes "The GPU ..."."""
    return template.impairment


def renamed(one: Template, other: Template) -> bool:
    return one.kind.product[0] != other.kind.product[0]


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
    if renamed(enrolled, seen):
        answer = "same" if answer == "same" else "different"
        notes.insert(0, f"It was called {enrolled.kind.model}, and is now called {seen.kind.model}.")
    elif answer == "different" and clocks_differ(enrolled, seen):
        answer = "inconclusive"
        notes.append(
            f"The clock was {enrolled.sm_clock_mhz:.0f} MHz and is now {seen.sm_clock_mhz:.0f} MHz, "
            "which alone could explain the difference."
        )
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
    capabilities = {enrolled.compute_capability, seen.compute_capability} - {None}
    if len(capabilities) > 1:
        before, after = (
            f"{each.kind.model} of compute capability {each.compute_capability}" for each in (enrolled, seen)
        )
        return Verdict("different", notes=(f"It was {before}, and is now {after}.",))
    matcher = shared_matcher(enrolled, seen)
    if was.sm_count != now.sm_count or (matcher is None and renamed(enrolled, seen)):
        note = f"It was {was.model} with {was.sm_count} SMs, and is now {now.model} with {now.sm_count}."
        return Verdict("different", notes=(note,))
    if matcher is None:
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
