"""The verification report: how often verdicts are wrong."""

from collections.abc import Iterator
from typing import Any

from fleet.analysis.verdicts import trials
from fleet.analysis.verdicts.error_rates import Performance
from fleet.analysis.verdicts.templates import COLUMNS, templates
from fleet.analysis.verdicts.verification import REPEATS, Evaluation, Verification, verify_all
from fleet.reports.document import (
    Block,
    DetCurves,
    Distributions,
    Finding,
    Note,
    Report,
    Section,
    Table,
    moment,
    number,
    percent,
    tally,
)
from fleet.reports.evidence import with_interval
from fleet.reports.groups import family_title
from fleet.reports.source import Source

TITLE = "How often verdicts are wrong"
_RATES = ("false_match", "false_non_match", "inconclusive")
_MATCHERS = {
    "fused": "fused reads %smid and timers",
    "numerical": "numerical uses numerical output alone",
    "per-sm": "per-sm is P2, which reads %smid",
    "published": "published is P3: nearest centroid, and correlation of residuals for the equal error rate",
}
METHOD = (
    f"Each die is enrolled from its first {trials.ENROLMENT_PROCESSES} processes and tested with single "
    "fingerprints from other processes, with its UUID as the truth. No die is scored by thresholds that "
    "were fitted on it. Intervals are 95%, from resampling dies; with no error seen, the bound counts each "
    "die, or for false matches each pair of dies, as one try. Inconclusive is the larger of its rates for "
    "own and other dies, before any repeat."
)


def build(source: Source) -> Report:
    results = verify_all(templates(source.read("fingerprints", COLUMNS)), source.calibrations)
    groups = [_entry(result, *next(_subsets(result), (None, "all", None))) for result in results]
    variants = [_entry(result, *subset) for result in results for subset in list(_subsets(result))[1:]]
    data = {
        "groups": groups,
        "variants": variants,
        "revisits": [each for result in results[:1] for each in result.revisits],
    }
    if not results:
        return Report(TITLE, data, reason="There are no fingerprints. Take some with `fleet run active`.")
    sections = [Section(family_title(each.kind), list(_blocks(each))) for each in results if each.evaluations]
    method = [Section("How the rates are measured", [Note(METHOD)])] if sections else []
    return Report(TITLE, data, [_finding(result) for result in results], [*sections, *method])


def _subsets(result: Verification) -> Iterator[tuple[Evaluation, str, Performance]]:
    for evaluation in result.evaluations:
        yield evaluation, "all", evaluation.overall
        if evaluation.unseen:
            yield evaluation, "after the freeze", evaluation.unseen


def _entry(
    result: Verification, evaluation: Evaluation | None, dies: str, scored: Performance | None
) -> dict[str, Any]:
    evidence = scored.evidence if scored else None
    rates = {"eer": scored and scored.eer} | {
        f"{name}_rate": evidence and getattr(evidence, name) for name in _RATES
    }
    frozen = evaluation.frozen.thresholds if evaluation and evaluation.frozen and evidence else None
    repeats = REPEATS * evidence.inconclusive.value if evidence else 0
    return {
        **{name: getattr(result.kind, name) for name in ("model", "sm_count", "protocol")},
        "matcher": evaluation and evaluation.matcher,
        "dies": dies,
        "chips": scored.dies if scored else result.dies,
        "correct": scored and scored.correct,
        "total": scored and scored.total,
        **{name: getattr(rate, "value", None) for name, rate in rates.items()},
        "intervals": {name: [rate.low, rate.high] for name, rate in rates.items() if rate},
        "worst_own_score": scored and -scored.scores.genuine.min(),
        "best_other_score": scored and -scored.scores.impostor.max(),
        "threshold": frozen and frozen.same,
        "different_above": frozen and frozen.different,
        "fingerprint_gpu_seconds": result.fingerprint_seconds or None,
        "gpu_seconds": result.fingerprint_seconds * (1 + repeats) if result.fingerprint_seconds else None,
        "single_boot": evidence and evidence.single_boot,
        "sampled": result.sampled,
        "reason": result.reason,
    }


def _finding(result: Verification) -> Finding:
    if not result.evaluations:
        return Finding("info", "not tested", f"{family_title(result.kind)}: {result.reason}")
    scored = result.evaluations[0].overall
    assert scored.evidence
    undecided = percent(scored.evidence.inconclusive.value)
    return Finding(
        "info",
        "error rates",
        f"{family_title(result.kind)}: on {scored.dies} dies, the equal error rate is "
        f"{with_interval(scored.eer)}, and {undecided} of verdicts are inconclusive.",
    )


def _blocks(result: Verification) -> Iterator[Block]:
    def row(evaluation: Evaluation, dies: str, scored: Performance) -> list[object]:
        rates = [scored.evidence and with_interval(getattr(scored.evidence, name)) for name in _RATES]
        right = tally(scored.correct, scored.total)
        return [evaluation.matcher, f"{scored.dies}, {dies}", right, with_interval(scored.eer), *rates]

    columns = [
        "Matcher",
        "Dies",
        "Right die",
        "Equal error",
        "False match",
        "False non-match",
        "Inconclusive",
    ]
    yield Table("", columns, [row(*subset) for subset in _subsets(result)])
    main = result.evaluations[0]
    own, others = -main.overall.scores.genuine, -main.overall.scores.impostor
    notes = [
        f"Verdicts use {main.matcher}: a die scored at most {own.max():.2f} against itself, and at least "
        f"{others.min():.2f} against another.",
        f"Matchers: {'; '.join(_MATCHERS[each.matcher] for each in result.evaluations)}.",
    ]
    if result.fingerprint_seconds:
        notes.append(f"One fingerprint took {1000 * result.fingerprint_seconds:,.1f} ms of GPU time.")
    if main.overall.evidence and main.overall.evidence.single_boot:
        notes.append("Single boot: each die's enrolment and tests come from one boot.")
    if result.sampled:
        notes.append(
            f"A seeded sample: at most {trials.MOST_DIES} dies, and {trials.MOST_TESTS} tests of each."
        )
    yield Note(" ".join(notes))
    if result.revisits:
        rows = [
            [each.gpu_uuid, moment(each.measured_at), "yes" if each.new_boot else "no", number(each.score)]
            for each in result.revisits
        ]
        yield Table("Dies met again, the worst first", ["GPU", "When", "New boot", "Worst score"], rows)
    curves: dict = {each.matcher: each.overall.scores.det_points() for each in result.evaluations}
    yield DetCurves("Errors at every threshold", "Nearer the lower left is better.", curves)
    frozen = main.frozen and main.frozen.thresholds
    yield Distributions(
        "Scores",
        f"Single fingerprints against enrolments, by the {main.matcher} matcher.",
        "score",
        {"own die": own, "other dies": others},
        {"same": frozen.same, "different": frozen.different} if frozen else {},
    )
