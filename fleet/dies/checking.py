"""Is this the die? Which die is it? How many are there? Each is a reading of the one judgement."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from fleet.dies.answers import Check, Checks, Counted, Missing, watched_checks
from fleet.dies.die import Comparison, Die, Gpu, Place
from fleet.dies.incidents import Incident, exit_status, most_urgent_first
from fleet.dies.inquiry import Inquiry
from fleet.dies.judgement import CENSUS, IDENTIFY, VERIFY, Judgement, Question
from fleet.dies.matching import Match
from fleet.dies.measuring import BOTH, PUBLISHED, protocol_for
from fleet.dies.register import dies_in_file, named
from fleet.dies.search import closest, is_sure, overruled, unsure
from fleet.dies.sightings import merged
from fleet.errors import InputError

_VERDICTS = {0: "same", 1: "different"}
_LIKELIEST_FIRST = ("same", "inconclusive", "different")


def verify(
    inquiry: Inquiry, hosts: Sequence[str], die: str | None, file: str | Path | None, command: str
) -> Checks:
    gallery = _gallery(inquiry, file)
    _refuse_dies_as_hosts(hosts, gallery)
    if die:
        return _find(inquiry, named(gallery, die)[0], command)
    return _check(inquiry, VERIFY, gallery, file, command, lambda each: each.expected or each.found)


def identify(inquiry: Inquiry, file: str | Path | None, command: str) -> Checks:
    def likeliest(each: Match) -> Comparison | None:
        return each.found or (each.expected if each.answer == "inconclusive" else None)

    return _check(inquiry, IDENTIFY, _gallery(inquiry, file), file, command, likeliest)


def census(inquiry: Inquiry, file: str | Path | None) -> Counted:
    account = inquiry.account
    dies = {die.die_id: die for die in account.register.dies}
    for die in dies_in_file(file) if file else ():
        dies[die.die_id] = replace(dies.get(die.die_id, die), watch=True)
    known = list(dies.values())
    judgements = inquiry.judged(CENSUS, known, protocol=_protocol(known, or_better=True))
    inquiry.keep(judgements, only_adding=True)
    whole, *others = judgements
    if others:
        whole = account.judge(merged([each.sighting for each in judgements]), CENSUS, known)
        whole.incidents = most_urgent_first([*whole.incidents, *_seen_only_apart(judgements, whole)])
    whole.census.watched = watched_checks(whole)
    return Counted(**inquiry.facts(judgements), incidents=whole.incidents, census=whole.census)


def _seen_only_apart(judgements: Sequence[Judgement], whole: Judgement) -> list[Incident]:
    """Merged runs show no host whole, and nothing from before a restart."""
    told = {each.subject for each in whole.incidents}
    present = {each.die.die_id for each in whole.matches if each.die}
    return [
        each
        for each in {each.subject: each for one in judgements for each in one.incidents}.values()
        if each.subject not in told
        and (each.kind in ("swapped", "watched") or (each.kind == "missing" and each.die_id not in present))
    ]


def _gallery(inquiry: Inquiry, file: str | Path | None) -> list[Die]:
    """A file's dies take the place of the dataset's. The watch list stays the dataset's own."""
    if not file:
        return inquiry.account.register.required()
    watched = {
        die.die_id: replace(die, place=Place(None)) for die in inquiry.account.register.dies if die.watch
    }
    listed = [replace(die, watch=bool(watched.pop(die.die_id, None))) for die in dies_in_file(file)]
    return [*listed, *watched.values()]


def _protocol(dies: Sequence[Die], or_better: bool = False) -> str:
    protocol = protocol_for(die.protocols for die in dies if die.is_sought)
    return BOTH if or_better and protocol == PUBLISHED else protocol


def _check(
    inquiry: Inquiry,
    question: Question,
    gallery: list[Die],
    file: str | Path | None,
    command: str,
    against: Callable[[Match], Comparison | None],
) -> Checks:
    judgements = inquiry.judged(question, gallery, protocol=_protocol(gallery))
    # A judgement against someone else's dies must not take the place of one against the dataset's own.
    if not (file and inquiry.account.register.dies):
        inquiry.keep(judgements)
    matches = [each for one in judgements for each in [*one.earlier, *one.matches]]
    compared = _comparisons(inquiry, matches, gallery, against)
    incidents = most_urgent_first(each for one in judgements for each in one.news)
    found = {each.found.die for each in matches if each.found}
    unseen = [die for die in gallery if file and die not in found and not die.watch]
    return Checks(
        **inquiry.facts(judgements),
        incidents=incidents,
        verdict=_VERDICTS.get(exit_status(incidents), "inconclusive"),
        checks=[Check.of(*pair, each.found) for pair, each in zip(compared, matches, strict=True)],
        missing=[Missing.of(die) for one in judgements for _, die in one.missing],
        unseen=list(map(Missing.of, unseen)),
        compared=compared,
        command=command,
    )


def _comparisons(
    inquiry: Inquiry,
    matches: Sequence[Match],
    gallery: list[Die],
    against: Callable[[Match], Comparison | None],
) -> list[tuple[Gpu, Comparison]]:
    chosen = {each.gpu: against(each) or each.resembles for each in matches}
    if strangers := [gpu for gpu, compared in chosen.items() if not compared]:
        for gpu, nearest in zip(
            strangers, closest(strangers, gallery, inquiry.account.calibrations), strict=True
        ):
            chosen[gpu] = unsure(nearest)
    return [(gpu, compared) for gpu, compared in chosen.items() if compared]


def _find(inquiry: Inquiry, die: Die, command: str) -> Checks:
    """Whether one die is among the GPUs: the check of the likeliest."""
    sought = replace(die, place=Place(None), watch=False, retired_at=None)
    judgements = inquiry.judged(replace(IDENTIFY, proves=False), [sought], protocol=_protocol([sought]))
    matches = [each for one in judgements for each in one.matches]
    compared = [
        (gpu, _among(each, gpu, len(matches)))
        for gpu, each in _comparisons(inquiry, matches, [sought], lambda each: each.found or each.expected)
    ]
    compared = sorted(compared, key=_likelihood)[:1]
    unchecked = _unchecked(judgements)
    if unchecked and compared and compared[0][1].answer == "different":
        note = "Some GPUs could not be measured, and the die may be one of them."
        compared = [(compared[0][0], overruled(compared[0][1], "inconclusive", note))]
    # The other GPUs were not asked about, and must not count as `different` in the metrics.
    asked = {gpu for gpu, _ in compared}
    judgements = [replace(one, matches=[e for e in one.matches if e.gpu in asked]) for one in judgements]
    return Checks(
        **inquiry.facts(judgements),
        incidents=unchecked,
        verdict=compared[0][1].answer if compared and not unchecked else "inconclusive",
        checks=[replace(Check.of(*pair), watch=die.watch) for pair in compared],
        missing=[],
        compared=compared,
        command=command,
    )


def _among(compared: Comparison, gpu: Gpu, gpus: int) -> Comparison:
    """A match under the die's own UUID is a claim that is checked, not a find among many."""
    if compared.answer == "same" and gpu.uuid == compared.die.gpu_uuid:
        return compared
    compared = replace(compared, among=gpus)
    return compared if is_sure(compared) else unsure(compared)


def _likelihood(pair: tuple[Gpu, Comparison]) -> tuple:
    verdict = pair[1].verdict
    return _LIKELIEST_FIRST.index(verdict.verdict), verdict.score is None, verdict.score


def _unchecked(judgements: Sequence[Judgement]) -> list[Incident]:
    return [each for one in judgements for each in one.incidents if each.kind == "unchecked"]


def _refuse_dies_as_hosts(hosts: Sequence[str], dies: Sequence[Die]) -> None:
    names = {name for die in dies for name in (die.label, die.die_id, die.gpu_uuid)}
    # An enrolment file names no hosts, so there a label may well be one.
    known = {die.place.host or die.label for die in dies}
    for name in names.intersection(hosts) - known:
        hint = f"Write --die {name}, or {name}={name} for a host of that name."
        raise InputError("die-as-host", f"{name!r} is an enrolled die, but arguments are hosts.", hint)
