"""GPUs against known dies. UUIDs, hosts and PCI addresses choose the question, and never answer it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from fleet.analysis.verdicts.calibration import Calibration
from fleet.campaign.progress.tally import FailedUnit
from fleet.dies.die import Comparison, Die, Gpu, Place, counterparts
from fleet.dies.search import candidates, closeness, is_sure, overruled, unsure

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass
class Match:
    """A GPU against the die `expected` in its place, and the die that it was `found` to be.

    Short of that, it `resembles` a die that it may be. A GPU with none of the three is a stranger.
    """

    gpu: Gpu
    expected: Comparison | None = None
    found: Comparison | None = None
    resembles: Comparison | None = None
    # The other dies that it may stand in place of, where nothing tells which.
    or_instead_of: tuple[Die, ...] = ()
    # It is no enrolled die, and the asker expected one.
    unknown: bool = False

    @property
    def die(self) -> Die | None:
        return self.found.die if self.found else None

    @property
    def answer(self) -> str | None:
        return self.expected.answer if self.expected else None


@dataclass(frozen=True)
class Home:
    """The dies that a host should show. `failures` are its own, and a `partial` one was not seen whole."""

    dies: Sequence[Die]
    failures: Sequence[FailedUnit] = ()
    partial: bool = False


def match(
    gpus: Sequence[Gpu], dies: Sequence[Die], homes: dict[Place, Home], calibrations: Sequence[Calibration]
) -> tuple[list[Match], list[tuple[Place, Die]]]:
    """A match for each GPU, and the dies that are missing from their homes."""
    matches = [Match(gpu) for gpu in gpus]
    claimants, places = defaultdict(list), defaultdict(list)
    for die in dies:
        claimants[die.gpu_uuid].append(die)
    for each in matches:
        _check_claim(each, claimants[each.gpu.uuid], homes.get(each.gpu.place), calibrations)
        places[each.gpu.place].append(each)
    visited = {place: home for place, home in homes.items() if place in places}
    for place, home in visited.items():
        _look_at_home(places[place], home, calibrations)
    _search(matches, dies, calibrations)
    gone = [
        (place, die)
        for place, home in visited.items()
        for die in _displace(places[place], home, calibrations)
    ]
    elsewhere = {
        each.die
        for one in matches
        for each in (one.found, one.expected, one.resembles)
        if each and each.answer != "different"
    }
    unmeasured = {failure.gpu for home in homes.values() for failure in home.failures}
    return matches, [(at, die) for at, die in gone if die not in elsewhere and die.gpu_uuid not in unmeasured]


def _check_claim(
    each: Match, claimants: list[Die], home: Home | None, calibrations: Sequence[Calibration]
) -> None:
    def standing(die: Die) -> tuple[bool, bool, datetime]:
        return not die.retired_at, bool(home and die in home.dies), die.measured_at or _LONG_AGO

    for die in sorted(claimants, key=standing, reverse=True):
        compared = Comparison.of(die, each.gpu, calibrations)
        # An earlier run under another protocol set no expectation. An enrolment did.
        unscored = compared.answer == "inconclusive" and compared.verdict.score is None
        if unscored and not (die.enrolled or each.gpu.best.impairment):
            continue
        each.found = compared if compared.answer == "same" else None
        each.expected = None if die.retired_at else compared
        return


def _absent(here: Iterable[Match], home: Home) -> list[Die]:
    """The home's dies for which no GPU answers yet."""
    answered = {each.die for one in here for each in (one.expected, one.found) if each}
    shown = {*(one.gpu.uuid for one in here), *(failure.gpu for failure in home.failures)}
    return [die for die in home.dies if die not in answered and die.gpu_uuid not in shown]


def _look_at_home(here: list[Match], home: Home, calibrations: Sequence[Calibration]) -> None:
    """A GPU under a new UUID is most likely one of the dies that its host no longer shows."""
    absent = _absent(here, home)
    pairs = [
        (each, Comparison.of(die, each.gpu, calibrations, len(absent)))
        for each in here
        if not each.expected and not each.found
        for die in absent
    ]
    pairs.sort(
        key=lambda pair: (pair[1].answer != "same", not _same_slot(pair[0], pair[1].die), closeness(pair[1]))
    )
    for each, compared in pairs:
        if each.expected or compared.die not in absent or compared.answer == "different":
            continue
        if is_sure(compared):
            each.found = each.expected = compared
        elif not home.partial or _same_slot(each, compared.die) is not False:
            each.expected = unsure(compared)
        else:
            continue
        absent.remove(compared.die)


def _search(matches: list[Match], dies: Sequence[Die], calibrations: Sequence[Calibration]) -> None:
    unnamed = [each for each in matches if not each.found and each.answer != "inconclusive"]
    for index, (best, *others) in candidates([each.gpu for each in unnamed], dies, calibrations):
        if others and others[0].answer == "same":
            note = f"It matches {others[0].die.label} too; those two may be one die."
            unnamed[index].resembles = overruled(best, "inconclusive", note)
        elif is_sure(best):
            unnamed[index].found = best
        else:
            unnamed[index].resembles = unsure(best)


def _displace(here: list[Match], home: Home, calibrations: Sequence[Calibration]) -> Collection[Die]:
    """Sets each newcomer against the die in whose place it stands. Returns the dies with no stand-in."""
    absent = _absent(here, home)
    newcomers = [
        each for each in here if not any(one and one.die in home.dies for one in (each.expected, each.found))
    ]
    known = {die.gpu_uuid for die in home.dies}
    # A GPU that failed under an unknown name, or was never reached, may be an absent die.
    hidden = sum(1 if each.gpu else len(absent) for each in home.failures if each.gpu not in known)

    def stand_in(each: Match, die: Die, others: Sequence[Die] = ()) -> None:
        compared = Comparison.of(die, each.gpu, calibrations)
        if each.found and compared.answer != "different":
            compared = overruled(compared, "different", f"It is the die {each.found.die.label}.")
        # A die that stands behind another's UUID is already accused of that.
        if each.answer != "different":
            each.expected, each.or_instead_of = compared, tuple(others)
            if compared.answer == "same":
                each.expected = overruled(compared, "inconclusive", "Its UUID belongs to another die.")
        absent.remove(die)
        newcomers.remove(each)

    for each in list(newcomers):
        if die := next((die for die in absent if _same_slot(each, die)), None):
            stand_in(each, die)
    possible = list(absent)
    # Where only some GPUs were chosen, a stranger may simply be one more of the host's.
    for each in [each for each in newcomers if each.found or not home.partial]:
        if len(absent) > hidden:
            stand_in(each, absent[0], [die for die in possible if die is not absent[0]])
    return () if home.partial or len(absent) <= hidden else absent


def _same_slot(each: Match, die: Die) -> bool | None:
    slot = each.gpu.best.pci_id
    return slot == die.pci_id if slot and die.pci_id else None


def is_own_enrolment(comparison: Comparison, gpu: Gpu) -> bool:
    known, seen = counterparts(comparison.die, gpu)
    return bool(seen.run_id) and known.sitting == seen.sitting
