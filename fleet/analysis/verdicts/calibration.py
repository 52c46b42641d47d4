"""Scales and thresholds for a matcher's score, with the evidence behind them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fleet.analysis.verdicts.matchers import Matcher, family, score
from fleet.analysis.verdicts.templates import Template

_TINY = 1e-12
EXTREME = 0.001
SAME_MARGIN = 1.3
# Wider, because a sitting shows less drift than months do, and a false "different" is an accusation.
DIFFERENT_MARGIN = 1.9

# With no calibration, in units of the die's own spread.
UNCALIBRATED_SAME = 3.0
UNCALIBRATED_DIFFERENT = 6.0
# The pairs among one host's eight GPUs.
UNCALIBRATED_COMPARISONS = 28


@dataclass(frozen=True)
class Rate:
    """A measured share, with a 95% interval from resampling dies. With no error seen, `high` is a bound."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Evidence:
    """How the thresholds did on dies that were held out of their fit."""

    dies: int
    false_match: Rate
    false_non_match: Rate
    inconclusive: Rate
    single_boot: bool
    drivers: tuple[str, ...]

    @property
    def pairs(self) -> int:
        return self.dies * (self.dies - 1) // 2

    def expected_false_links(self, comparisons: int) -> float:
        """Half an error is added to those seen, so that seeing none does not promise none."""
        return comparisons * (self.false_match.value * self.pairs + 0.5) / (self.pairs + 1)


@dataclass(frozen=True)
class Thresholds:
    """A score up to `same` is the same die, one above `different` is another, and between is inconclusive."""

    scales: tuple[float, ...]
    same: float
    different: float


@dataclass(frozen=True)
class Calibration:
    model: str
    sm_count: int | None
    protocol: str
    matcher: str
    thresholds: Thresholds
    fitted_on: tuple[str, ...]
    evidence: Evidence


def calibration_for(template: Template, matcher: Matcher, known: Iterable[Calibration]) -> Calibration | None:
    kind = template.kind
    for each in known:
        alike = (each.matcher, each.sm_count) == (matcher.name, kind.sm_count)
        if alike and each.model == kind.model and family(each.protocol) == family(kind.protocol):
            return each
    return None


def vouches_for(evidence: Evidence | None, comparisons: int) -> bool:
    """A match among more comparisons than the thresholds were ever tested on is only a suspicion."""
    return comparisons <= max(evidence.pairs if evidence else 0, UNCALIBRATED_COMPARISONS)


def fit(genuine: np.ndarray, impostor: np.ndarray) -> Thresholds:
    """From each part's distances. Where the two kinds overlap, the whole overlap is inconclusive."""
    scales = tuple(np.maximum(np.sqrt(np.square(genuine).mean(axis=0)), _TINY).tolist())
    worst_genuine = float(np.quantile(score(genuine, scales), 1 - EXTREME))
    best_impostor = float(np.quantile(score(impostor, scales), EXTREME))
    same = min(worst_genuine * SAME_MARGIN, best_impostor / SAME_MARGIN)
    return Thresholds(scales, same, worst_genuine * DIFFERENT_MARGIN)


def own_spread(templates: Iterable[Template], matcher: Matcher) -> Thresholds | None:
    """Thresholds from how the dies' own measurements differ. None if no template has two."""
    spreads = []
    for template in (each for each in templates if len(each) > 1):
        features, count = [part.features(template.channels) for part in matcher.parts], len(template)
        others = [(each.sum(axis=0) - each) / (count - 1) for each in features]
        measured = np.sqrt(np.square(matcher.apart(features, others)).mean(axis=0))
        least = [max(matcher.least_spread * each.mean(axis=0).std(), _TINY) for each in features]
        spreads.append(np.maximum(measured, least))
    if not spreads:
        return None
    # The median, and the lower of two, so that one noisy GPU cannot make others look like itself.
    scales = np.quantile(spreads, 0.5, axis=0, method="lower")
    return Thresholds(tuple(scales.tolist()), UNCALIBRATED_SAME, UNCALIBRATED_DIFFERENT)
