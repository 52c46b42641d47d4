"""Looks for the dies of the watch list among a run's GPUs, under any UUID, host or model name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.decision import clocks_differ, comparable
from fleet.dies.die import Comparison, Die, counterparts
from fleet.dies.matching import Match
from fleet.dies.search import candidates, is_sure, overruled, unsure
from fleet.dies.settled import SettledPairs


@dataclass(frozen=True)
class Sighted:
    """A GPU that is, or may be, a watched die. If not `by_score`, its clock or protocol leaves that open."""

    match: Match
    comparison: Comparison
    by_score: bool = True


def look_for_watched(
    matches: Sequence[Match],
    dies: Sequence[Die],
    calibrations: Sequence[Calibration],
    settled: Callable[[], SettledPairs],
) -> list[Sighted]:
    watched = [die for die in dies if die.watch]
    if not watched:
        return []
    sighted = {each.gpu: Sighted(each, each.found) for each in matches if each.found and each.found.die.watch}
    present = {each.comparison.die for each in sighted.values()}
    # A GPU that is accounted for is a far less likely place for the die than one that is not.
    unexplained = sum(not each.found for each in matches)
    others = [each for each in matches if each.gpu not in sighted]
    for index, likely in candidates([each.gpu for each in others], watched, calibrations):
        each = others[index]
        for compared in likely:
            # Once the die is found, a second GPU like it is a possible duplicate, and the census's matter.
            if (die := compared.die) in present:
                continue
            compared = replace(compared, among=len(watched) * (len(matches) if each.found else unexplained))
            word = (
                settled().get(frozenset({each.gpu.name, (die.place.host, die.gpu_uuid)}))
                if each.found
                else None
            )
            if word and word.clears(die):
                continue
            if word and not word.is_one_die:
                compared = overruled(compared, "inconclusive", "They were two dies before the watch began.")
            sighted.setdefault(each.gpu, Sighted(each, compared if is_sure(compared) else unsure(compared)))
            if is_sure(compared) and not each.found:
                each.found, each.resembles = compared, None
    strangers = [each for each in others if not (each.found or each.expected or each.gpu in sighted)]
    return [
        *sighted.values(),
        *_not_ruled_out(strangers, [d for d in watched if d not in present], calibrations),
    ]


def _not_ruled_out(
    strangers: Sequence[Match], watched: Sequence[Die], calibrations: Sequence[Calibration]
) -> Iterator[Sighted]:
    sorts = {(die.model, die.protocols, die.templates[0].sm_clock_mhz): die for die in watched}
    for each in (each for each in strangers if not each.gpu.best.impairment):
        for die in sorts.values():
            known, seen = counterparts(die, each.gpu)
            if clocks_differ(known, seen) or not comparable(known, seen):
                compared = Comparison.of(die, each.gpu, calibrations)
                if compared.answer == "inconclusive":
                    yield Sighted(each, compared, by_score=False)
                    break
