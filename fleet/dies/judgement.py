"""The one judgement of a run. Every command, schedule and report asks it, and none has a rule of its own."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, Protocol

from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.census import Census, take_census
from fleet.dies import wording
from fleet.dies.die import Die, Gpu, Place
from fleet.dies.homes import homes, standing_dies
from fleet.dies.incidents import Incident, digest, most_urgent_first
from fleet.dies.matching import Home, Match, match
from fleet.dies.raising import absence, among_gpus, of_gpu, of_watched
from fleet.dies.settled import SettledPairs
from fleet.dies.sightings import Sighting
from fleet.dies.watching import Sighted, look_for_watched


@dataclass(frozen=True)
class Question:
    """What the asker expects of the hosts. The matching is the same for all."""

    # Where a die that matches no enrolled one is `unknown`.
    strangers: Literal["everywhere", "on enrolled hosts", "nowhere"]
    # Every GPU must be told from every other, so one that cannot be compared is a doubt.
    counts: bool = False
    raises_suspects_once: bool = False
    # A live check settles the GPUs that may be one die.
    proves: bool = True
    # Hosts with no enrolment should keep the dies that they have shown since then.
    standing_since: datetime | None = None


VERIFY = Question("everywhere", raises_suspects_once=True)
IDENTIFY = Question("everywhere")
CENSUS = Question("nowhere", counts=True)
ENROLL = Question("nowhere")
REPORT = Question("on enrolled hosts")


class Past(Protocol):
    """What earlier runs established. Each is asked only when it matters."""

    def last_found(self) -> list[Die]:
        """Every die, where and when it was last measured beyond dispute."""

    def remembered(self) -> list[Die]:
        """Those of them that are not enrolled."""

    @property
    def settled(self) -> SettledPairs: ...

    def raised(self) -> Collection[str]:
        """The subjects of the suspects that have been raised."""


@dataclass
class Judgement:
    """`matches` are those of each host's last boot, and `earlier` those from before its restarts."""

    sighting: Sighting
    matches: list[Match] = field(default_factory=list)
    earlier: list[Match] = field(default_factory=list)
    missing: list[tuple[Place, Die]] = field(default_factory=list)
    watched: list[Sighted] = field(default_factory=list)
    census: Census = field(default_factory=Census)
    incidents: list[Incident] = field(default_factory=list)
    # Suspects that an earlier run has raised already.
    repeated: set[str] = field(default_factory=set)

    @property
    def news(self) -> list[Incident]:
        return [each for each in self.incidents if each.subject not in self.repeated]


def judge(
    sighting: Sighting,
    dies: Sequence[Die],
    past: Past,
    calibrations: Sequence[Calibration],
    question: Question,
) -> Judgement:
    dies = [die for die in dies if die.replayed == sighting.replayed or not sighting.gpus]
    judgement, met = Judgement(sighting), list[Die]()

    def remembered() -> list[Die]:
        known = {die.die_id: die for die in [*past.remembered(), *met] if die.replayed == sighting.replayed}
        return list(known.values())

    for gpus in sighting.boots:
        judgement.earlier += judgement.matches
        met += [_as_remembered(each) for each in judgement.matches if is_undisputed(each)]
        _Boot(judgement, gpus, dies, remembered, past, calibrations, question).judge()
    by_uuid = {(die.place.host, die.gpu_uuid): die for die in dies if not die.retired_at}
    for failure in sighting.failures:
        die, place = by_uuid.get((failure.host, failure.gpu or "")), sighting.place(failure.host)
        incident = absence("unchecked", sighting, place, failure.gpu, die, wording.unchecked(failure, die))
        judgement.incidents.append(replace(incident, cause=failure.code))
    incidents = {(each.subject, each.host, each.gpu_uuid): each for each in judgement.incidents}.values()
    judgement.incidents = most_urgent_first(incidents)
    if question.raises_suspects_once and (suspects := {e.subject for e in incidents if e.kind == "suspect"}):
        judgement.repeated = suspects.intersection(past.raised())
        judgement.incidents = [replace(e, raised=e.subject in suspects) for e in judgement.incidents]
    return judgement


def is_undisputed(each: Match) -> bool:
    """Whether later runs may be compared with this sitting, for want of an enrolment."""
    enrolled = each.found and each.found.die.enrolled
    return each.answer in ("same", None) and not (enrolled or each.unknown or each.gpu.best.impairment)


def identity(each: Match) -> str | None:
    """The id of the die that the GPU is. A die gets its id where it is first seen."""
    if each.found:
        return each.found.die.die_id
    return first_id(each.gpu) if is_undisputed(each) else None


def first_id(gpu: Gpu) -> str:
    return "die-" + digest(*gpu.best.sitting)


def _as_remembered(each: Match) -> Die:
    return Die.of(each.gpu, identity(each) or "", enrolled=False)


@dataclass
class _Boot:
    """Judges the GPUs of one boot of the run's hosts."""

    judgement: Judgement
    gpus: list[Gpu]
    dies: Sequence[Die]
    remembered: Callable[[], list[Die]]
    past: Past
    calibrations: Sequence[Calibration]
    question: Question

    def judge(self) -> None:
        judgement, sighting = self.judgement, self.judgement.sighting
        self.homes = homes(sighting, self.gpus, self.dies)
        matches, missing = match(self.gpus, self.dies, self.homes, self.calibrations)
        for each in matches:
            each.unknown = self._is_unknown(each)
        missing += self._against_earlier_runs(matches)
        census = count(matches, self.calibrations, self.past)
        watched = look_for_watched(matches, self.dies, self.calibrations, lambda: self.past.settled)
        judgement.matches, judgement.missing, judgement.census, judgement.watched = (
            matches,
            missing,
            census,
            watched,
        )

        in_pairs = {gpu.name for each in census.duplicates for gpu in each.gpus}
        accused = {each.match.gpu for each in watched if each.comparison.answer == "same"}
        present = {each.found.die for each in matches if each.found}
        for each in matches:
            explained = each.gpu in accused or each.gpu.name in in_pairs
            judgement.incidents += of_gpu(each, self.homes.get(each.gpu.place), explained, present)
        judgement.incidents += map(of_watched, watched)
        judgement.incidents += among_gpus(census, matches, self.question.counts)
        judgement.incidents += [
            absence("missing", sighting, place, die.gpu_uuid, die, wording.missing(place.host, die))
            for place, die in missing
        ]

    def _is_unknown(self, each: Match) -> bool:
        if each.expected or (each.found and not each.found.die.retired_at) or each.gpu.best.impairment:
            return False
        home = self.homes.get(each.gpu.place)
        where = {"everywhere": True, "on enrolled hosts": bool(home and home.dies), "nowhere": False}
        return where[self.question.strangers]

    def _against_earlier_runs(self, matches: list[Match]) -> list[tuple[Place, Die]]:
        """Settles what the enrolments leave open. Returns the dies that unenrolled hosts have lost."""
        held = {at for at, home in self.homes.items() if self.question.standing_since and not home.dies}
        asked = [each for each in matches if _is_stranger(each) or each.gpu.place in held]
        if not asked or self.question.strangers == "everywhere":
            return []
        dies = self.remembered()
        standing = self._standing(dies, held) if held else {}
        claimed = {one.die: None for each in asked for one in (each.expected, each.found) if one}
        again, missing = match([each.gpu for each in asked], [*dies, *claimed], standing, self.calibrations)
        for each, found in zip(asked, again, strict=True):
            if _is_stranger(each):
                each.expected, each.found = found.expected, found.found
                each.or_instead_of = found.or_instead_of
                # Among unenrolled dies, only a match is worth a word.
                if (like := found.resembles) and (like.verdict.score or 0) <= (like.verdict.threshold or 0):
                    each.resembles = each.resembles or like
            elif found.answer == "different" != each.answer:
                each.expected, each.or_instead_of = found.expected, found.or_instead_of
        present = {each.die for each in matches}
        return [(place, die) for place, die in missing if die not in present]

    def _standing(self, remembered: list[Die], held: set[Place]) -> dict[Place, Home]:
        """What these hosts have shown. That includes dies enrolled under another name of the host."""
        enrolled = {die.die_id: die for die in self.dies if not die.retired_at}
        shown = [*remembered, *(die for die in self.past.last_found() if die.die_id in enrolled)]
        standing = homes(
            self.judgement.sighting, self.gpus, standing_dies(shown, self.question.standing_since)
        )
        return {
            at: replace(standing[at], dies=[enrolled.get(die.die_id, die) for die in standing[at].dies])
            for at in standing
            if at in held
        }


def _is_stranger(each: Match) -> bool:
    return not (each.expected or each.found or each.unknown)


def count(matches: Sequence[Match], calibrations: Sequence[Calibration], past: Past) -> Census:
    gpus = [each.gpu.best for each in matches]
    identities = [each.die.die_id if each.die else None for each in matches]
    census = take_census(gpus, calibrations, None, identities)
    if (census.suspects or census.duplicates) and past.settled:
        proofs = {pair: each.is_one_die for pair, each in past.settled.items()}
        census = take_census(gpus, calibrations, proofs, identities)
    return census
