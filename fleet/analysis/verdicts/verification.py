"""How often verdicts are wrong on a set of labelled dies, and the calibrations that such a set gives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from fleet.analysis.verdicts.calibration import Calibration, calibration_for
from fleet.analysis.verdicts.error_rates import Performance, performance
from fleet.analysis.verdicts.matchers import NUMERICAL, Matcher
from fleet.analysis.verdicts.templates import Kind, Template
from fleet.analysis.verdicts.trials import (
    LEAST_DIES,
    Cohort,
    Trials,
    as_published,
    cohort_of,
    fit_on,
    held_out,
    part_distances,
)

PUBLISHED_MATCHER = "published"
# How many more fingerprints an inconclusive verdict takes.
REPEATS = 2
LEAST_DIES_TO_CALIBRATE = 6
MOST_WRONG = 0.01
MOST_INCONCLUSIVE = 0.2


@dataclass(frozen=True)
class Revisit:
    """A die measured again after a restart, or in another run."""

    gpu_uuid: str
    run_id: str | None
    measured_at: datetime | None
    new_boot: bool
    score: float


@dataclass(frozen=True)
class Evaluation:
    """One matcher on one kind of fingerprint. `unseen` is for the dies that `frozen` was not fitted on."""

    matcher: str
    overall: Performance
    unseen: Performance | None
    frozen: Calibration | None


@dataclass(frozen=True)
class Verification:
    """The first evaluation is of the matcher that verdicts use. With none, `reason` says why."""

    kind: Kind
    dies: int
    sampled: bool
    fingerprint_seconds: float | None
    evaluations: list[Evaluation]
    revisits: list[Revisit]
    reason: str | None = None


def cohorts(found: Sequence[Template]) -> Iterator[tuple[Kind, Cohort]]:
    kinds = defaultdict(list)
    for template in found:
        kinds[template.kind].append(template)
    return ((kind, cohort_of(each)) for kind, each in kinds.items())


def matchers_of(cohort: Cohort) -> list[Matcher]:
    first = cohort.enrolled[0]
    assert first.matcher
    return [first.matcher, *([NUMERICAL] if NUMERICAL.channels <= set(first.channels) else [])]


def verify_all(found: Sequence[Template], calibrations: Sequence[Calibration]) -> list[Verification]:
    return [_verification(kind, cohort, calibrations) for kind, cohort in cohorts(found)]


def _verification(kind: Kind, cohort: Cohort, calibrations: Sequence[Calibration]) -> Verification:
    dies = len(cohort.enrolled)
    seconds = float(np.mean([test.gpu_seconds[0] for test in cohort.tests])) if dies else None
    tried: list[tuple[str, Trials, Calibration | None]] = []
    for matcher in matchers_of(cohort) if dies > 1 else []:
        frozen = calibration_for(cohort.enrolled[0], matcher, calibrations)
        if trials := held_out(cohort, matcher, frozen):
            tried.append((matcher.name, trials, frozen))
    if not tried:
        reason = (
            f"Error rates take at least {LEAST_DIES} dies of one model (2 if it is calibrated), "
            f"each measured undisturbed in at least two processes. There are {dies}."
        )
        return Verification(kind, dies, cohort.sampled, seconds, [], [], reason)
    if kind.protocol.startswith(PUBLISHED_MATCHER) and "p3" in cohort.enrolled[0].channels:
        tried.append((PUBLISHED_MATCHER, as_published(cohort), tried[0][2]))
    evaluations = [_evaluation(*each) for each in tried]
    return Verification(kind, dies, cohort.sampled, seconds, evaluations, _revisits(tried[0][1]))


def _evaluation(matcher: str, trials: Trials, frozen: Calibration | None) -> Evaluation:
    unseen = ~trials.cohort.seen_by(frozen) if frozen else np.zeros(0, dtype=bool)
    apart = performance(trials.among(unseen)) if 1 < unseen.sum() < len(unseen) else None
    return Evaluation(matcher, performance(trials), apart, frozen)


def _revisits(trials: Trials) -> list[Revisit]:
    """The worst score of each later sitting."""
    worst: dict[tuple, Revisit] = {}
    for index in trials.scores[trials.cohort.owner, np.arange(len(trials.cohort.owner))].argsort():
        die, test = trials.cohort.owner[index], trials.cohort.tests[index]
        enrolled = trials.cohort.enrolled[die]
        if test.sitting != enrolled.sitting:
            value = float(trials.scores[die, index])
            worst[test.sitting] = Revisit(
                test.gpu_uuid, test.run_id, test.measured_at, test.boot != enrolled.boot, value
            )
    return list(worst.values())[::-1]


def why_not_calibrate(cohort: Cohort) -> str | None:
    """Thresholds fitted on one quiet sitting would call a warm die a stranger."""
    drifted = {
        die
        for die, test in zip(cohort.owner, cohort.tests, strict=True)
        if test.conditions[0] != "baseline" or test.sitting != cohort.enrolled[die].sitting
    }
    if len(drifted) >= LEAST_DIES_TO_CALIBRATE:
        return None
    return (
        f"It takes {LEAST_DIES_TO_CALIBRATE} dies that were measured again after a load, after a restart "
        f"or in a later run. There are {len(drifted)}."
    )


def why_useless(calibration: Calibration) -> str | None:
    """Why a fit must not be used, if so."""
    evidence = calibration.evidence
    rates = {
        "match another die": (evidence.false_match, MOST_WRONG),
        "call a die a stranger to itself": (evidence.false_non_match, MOST_WRONG),
        "be inconclusive": (evidence.inconclusive, MOST_INCONCLUSIVE),
    }
    for fault, (rate, most) in rates.items():
        if rate.value > most:
            return (
                f"These thresholds would {fault} in {rate.value:.0%} of comparisons. "
                "A UUID may have stood for two dies, or one die for two UUIDs."
            )
    return None


def calibrate(cohort: Cohort, matcher: Matcher, frozen: Calibration | None = None) -> Calibration:
    """A fit on all the dies, or else `frozen` as it is; either way with these dies' held-out error rates."""
    everyone = np.ones(len(cohort.enrolled), dtype=bool)
    thresholds = frozen.thresholds if frozen else fit_on(cohort, part_distances(cohort, matcher), everyone)
    fitted_on = frozen.fitted_on if frozen else tuple(die.gpu_uuid for die in cohort.enrolled)
    trials = held_out(cohort, matcher, frozen)
    evidence = trials and performance(trials).evidence
    assert evidence
    model, sm_count, protocol, _ = cohort.enrolled[0].kind
    return Calibration(model, sm_count, protocol, matcher.name, thresholds, fitted_on, evidence)
