"""Looks for GPUs among many dies, and says how far a match among so many can be trusted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fleet.analysis.verdicts.calibration import Calibration, vouches_for
from fleet.analysis.verdicts.decision import comparable
from fleet.analysis.verdicts.neighbours import alike, nearest
from fleet.analysis.verdicts.templates import Template
from fleet.dies.die import Comparison, Die, Gpu

# Of the dies that a GPU resembles, only the closest few can matter.
MOST_CANDIDATES = 4


def candidates(
    gpus: Sequence[Gpu], dies: Sequence[Die], calibrations: Sequence[Calibration]
) -> Iterator[tuple[int, list[Comparison]]]:
    """For each GPU with any, by its index: the dies that are not plainly different, closest first."""
    if not gpus or not dies:
        return
    seen = [(index, template) for index, gpu in enumerate(gpus) for template in gpu.templates]
    known = _gallery(gpus, dies)
    close: dict[int, dict[Die, None]] = defaultdict(dict)
    for rows, columns, scores, _ in alike([t for _, t in seen], [t for _, t in known], calibrations):
        order = np.lexsort((scores, rows))
        rank = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
        for pair in order[rank < MOST_CANDIDATES]:
            close[seen[rows[pair]][0]][known[columns[pair]][0]] = None
    for index, near in close.items():
        compared = (Comparison.of(die, gpus[index], calibrations, len(dies)) for die in near)
        if likely := [each for each in compared if each.answer != "different" and not _far(each)]:
            yield index, sorted(likely, key=closeness)


def closest(
    gpus: Sequence[Gpu], dies: Sequence[Die], calibrations: Sequence[Calibration]
) -> list[Comparison]:
    """Each GPU against the die that it comes nearest to. Where no score can be had, the verdict says why."""
    known = _gallery(gpus, dies)
    indices = nearest([gpu.best for gpu in gpus], [template for _, template in known], calibrations)

    def fallback(gpu: Gpu) -> Die:
        return next((die for die, each in known if each.kind.sm_count == gpu.best.kind.sm_count), dies[0])

    return [
        Comparison.of(fallback(gpu) if index is None else known[index][0], gpu, calibrations, len(dies))
        for gpu, index in zip(gpus, indices, strict=True)
    ]


def is_sure(comparison: Comparison) -> bool:
    """A match among more comparisons than the thresholds were tested on may be chance."""
    return comparison.answer == "same" and vouches_for(comparison.verdict.evidence, comparison.among)


def overruled(comparison: Comparison, answer: str, note: str) -> Comparison:
    verdict = replace(comparison.verdict, verdict=answer, notes=(*comparison.verdict.notes, note))  # type: ignore[arg-type]
    return replace(comparison, verdict=verdict)


def unsure(comparison: Comparison) -> Comparison:
    if comparison.answer != "same":
        return comparison
    note = f"It is the best of {comparison.among:,} comparisons, more than the thresholds were tested on."
    return overruled(comparison, "inconclusive", note)


def _gallery(gpus: Sequence[Gpu], dies: Sequence[Die]) -> list[tuple[Die, Template]]:
    """Each die's best template, and any other that some GPU can only be compared with."""
    sorts = list({gpu.best.kind: gpu.best for gpu in gpus if not gpu.best.impairment}.values())
    return [
        (die, template)
        for die in dies
        for template in die.templates
        if template is die.templates[0] or any(comparable(template, seen) for seen in sorts)
    ]


def closeness(comparison: Comparison) -> tuple[bool, float]:
    verdict = comparison.verdict
    relative = np.inf if verdict.score is None else verdict.score / (verdict.threshold or 1)
    return verdict.verdict != "same", relative


def _far(comparison: Comparison) -> bool:
    """Inconclusive for another reason than its score."""
    verdict = comparison.verdict
    return verdict.score is None or verdict.score > (verdict.different_above or 0)
