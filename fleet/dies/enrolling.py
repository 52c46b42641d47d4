"""Enrolling: the only way in which a die gets a home, or a swap is accepted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from fleet.analysis.verdicts.calibration import ENROLMENT_PROCESSES, Calibration
from fleet.analysis.verdicts.decision import too_noisy
from fleet.dies import wording
from fleet.dies.account import LOCK, Account
from fleet.dies.answers import Enrolled, Enrolments, Missing
from fleet.dies.die import Die, Gpu
from fleet.dies.incidents import MAY_BE_WATCHED, Incident, most_urgent_first
from fleet.dies.inquiry import Inquiry
from fleet.dies.judgement import ENROLL, Judgement, first_id
from fleet.dies.matching import Match
from fleet.dies.measuring import TUNED, protocol_for
from fleet.dies.raising import about
from fleet.dies.sightings import Sighting, merged
from fleet.errors import InputError

_REFUSALS = {
    "duplicate": "it is one die with another GPU",
    "watched": "it is a watched die",
    MAY_BE_WATCHED: "it may be a watched die; --replace takes it all the same",
    "doubtful": "it may not be the die that was enrolled here",
}


@dataclass(frozen=True)
class Wishes:
    label: str | None = None
    watch: bool = False
    replace: bool = False


def enroll(inquiry: Inquiry, wishes: Wishes) -> Enrolments:
    account = inquiry.account

    def noisy(judgement: Judgement) -> set[str]:
        return {
            g.place.host for g in judgement.sighting.gpus if g.place.host and _unfit(g, account.calibrations)
        }

    protocol = protocol_for([[TUNED], *(die.protocols for die in account.register.dies if die.is_sought)])
    judgements = inquiry.judged(ENROLL, replicates=ENROLMENT_PROCESSES, protocol=protocol, also_doubted=noisy)
    sightings = [each.sighting for each in judgements]
    sighting = sightings[0] if len(sightings) == 1 else merged(sightings, latest_only=True)
    with account.store.exclusively(LOCK):
        # Someone else may have enrolled these very dies while they were being measured.
        account.reread()
        before = account.judge(sighting, ENROLL)
        changes = _Changes(before, account.register.dies, wishes, account.calibrations)
        after = _apply(account, sighting, before, changes, record=len(sightings) == 1)
    # Whoever puts a die on the watch list knows that it is there.
    incidents = [each for each in after.incidents if not (wishes.watch and each.kind == "watched")]
    return Enrolments(
        **inquiry.facts([after] if len(judgements) == 1 else judgements),
        incidents=incidents,
        gpus=changes.outcomes,
        retired=list(map(Missing.of, changes.retired)),
    )


def _apply(
    account: Account, sighting: Sighting, before: Judgement, changes: "_Changes", record: bool
) -> Judgement:
    after = before
    if changes.enrolled or changes.retired:
        # What was accepted stays on record, under the judgement that now holds.
        if record and any(each.kind in ("swapped", "missing") for each in before.incidents):
            account.keep(before)
        account.register.add((die, die.templates) for die in [*changes.retired, *changes.enrolled])
        account.reread()
        after = account.judge(sighting, ENROLL)
        after.incidents += [
            each for each in before.incidents if each.status == 0 and each not in after.incidents
        ]
    unfit = {(each.host, each.gpu_uuid) for each in changes.unfit}
    others = [e for e in after.incidents if not (e.kind == "doubtful" and (e.host, e.gpu_uuid) in unfit)]
    after.incidents = most_urgent_first([*others, *changes.unfit])
    if record:
        account.keep(after)
    return after


def _unfit(gpu: Gpu, calibrations: Sequence[Calibration]) -> str | None:
    return gpu.best.impairment or too_noisy(gpu.best, calibrations)


@dataclass
class _Changes:
    """What a judgement allows to be written. An unaccepted swap anywhere allows nothing."""

    judgement: Judgement
    dies: Sequence[Die]
    wishes: Wishes
    calibrations: Sequence[Calibration]
    outcomes: list[Enrolled] = field(default_factory=list)
    enrolled: list[Die] = field(default_factory=list)
    retired: list[Die] = field(default_factory=list)
    unfit: list[Incident] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.now = datetime.now(UTC)
        matches, incidents = self.judgement.matches, self.judgement.incidents
        self._kinds = {(name, e.host, e.gpu_uuid) for e in incidents for name in (e.kind, e.cause)}
        blocked = not self.wishes.replace and any(each.kind == "swapped" for each in incidents)
        displaced = [die for _, die in self.judgement.missing]
        # In a fixed order, so that a die keeps its number.
        for number, each in enumerate(matches, 1):
            outcome = Enrolled(each.gpu.place.host, each.gpu.uuid, each.gpu.best.kind.model)
            if refusal := "a swap was found, so nothing was changed" if blocked else self._refusal(each):
                self.outcomes.append(replace(outcome, note=f"Not enrolled: {refusal}."))
                continue
            label = self.wishes.label and (self.wishes.label + f"-{number}" * (len(matches) > 1))
            die, note = self._enrol(each, label)
            self.outcomes.append(
                replace(outcome, die_id=die.die_id, label=die.label, watch=die.watch, note=note)
            )
            displaced += self._displaced(each)
        if self.wishes.replace:
            present = {each.found.die for each in matches if each.found}
            gone = [die for die in dict.fromkeys(displaced) if die not in present]
            self.retired = [replace(die, retired_at=self.now, retire_reason="Replaced") for die in gone]
        self._check_labels()

    def _refusal(self, each: Match) -> str | None:
        if reason := _unfit(each.gpu, self.calibrations):
            message = f"{wording.named(each.gpu)} was not enrolled: it {reason}. Try again when it is idle."
            self.unfit.append(about("unchecked", each.gpu, None, message))
            return f"it {reason}"
        accepted = {
            "watched": self.wishes.watch or self.wishes.replace,
            MAY_BE_WATCHED: self.wishes.replace,
            "doubtful": self.wishes.replace or not (each.expected and each.expected.die.enrolled),
        }
        raised = (kind for kind in _REFUSALS if (kind, each.gpu.place.host, each.gpu.uuid) in self._kinds)
        return next((_REFUSALS[kind] for kind in raised if not accepted.get(kind)), None)

    def _enrol(self, each: Match, label: str | None) -> tuple[Die, str | None]:
        gpu, known = each.gpu, each.found.die if each.found else None
        die_id = known.die_id if known else first_id(gpu)
        was = known if known and known.enrolled else None
        standing = (
            {name: getattr(was, name) for name in ("watch", "watched_at", "watch_reason")} if was else {}
        )
        if self.wishes.watch and not standing.get("watch"):
            standing = {"watch": True, "watched_at": self.now}
        die = Die.of(gpu, die_id, label=label or self._kept_label(each) or die_id, **standing)
        if not was or _facts(was) != _facts(die):
            self.enrolled.append(die)
        if was:
            return die, "Refreshed." if was.gpu_uuid == gpu.uuid else "Refreshed, under a new UUID."
        return die, next((f"It replaces {old.label}." for old in self._displaced(each)), None)

    def _kept_label(self, each: Match) -> str | None:
        """A retired die that comes back may find that its successor has taken its label."""
        if not (die := each.die) or not die.enrolled:
            return None
        staying = (one for one in self.dies if not one.retired_at and one not in self._displaced(each))
        return None if die.retired_at and any(one.label == die.label for one in staying) else die.label

    def _displaced(self, each: Match) -> list[Die]:
        """A die that is enrolled on another host, or may be among the GPUs not chosen, is left as it is."""
        if not each.expected or each.answer == "same" or not (die := each.expected.die).enrolled:
            return []
        gpu, partial = each.gpu, each.gpu.place in self.judgement.sighting.partial
        in_its_place = die.gpu_uuid == gpu.uuid or (die.pci_id and die.pci_id == gpu.best.pci_id)
        return [die] if die.place.host == gpu.place.host and (in_its_place or not partial) else []

    def _check_labels(self) -> None:
        changed = {die.die_id for die in [*self.enrolled, *self.retired]}
        labels = {
            die.label: die.die_id for die in self.dies if not die.retired_at and die.die_id not in changed
        }
        for die in self.enrolled:
            if labels.setdefault(die.label, die.die_id) != die.die_id:
                raise InputError(
                    "label-taken",
                    f"Another die is enrolled as {die.label!r}, so nothing was enrolled.",
                    f"Choose another: fleet enroll --run {die.run_id} --label NAME",
                )


def _facts(die: Die) -> tuple:
    return die.label, die.watch, die.retired_at, die.place, die.gpu_uuid, die.run_id, die.measured_at
