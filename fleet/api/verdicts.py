"""Enrol dies, and ask which die a GPU is."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from fleet.analysis.verdicts import identification
from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.census import Census, take_census
from fleet.analysis.verdicts.identification import Check, Die
from fleet.analysis.verdicts.matchers import PER_SM
from fleet.analysis.verdicts.templates import Template
from fleet.analysis.verdicts.trials import ENROLMENT_PROCESSES
from fleet.api.calibrations import known_calibrations
from fleet.api.dies import dies_in_file, named, required_dies, store_dies, stored_dies
from fleet.api.sittings import Reach, Sittings
from fleet.campaign.summary import FoldedFailure
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.store.dataset import Dataset
from fleet.text import plain

Runs = str | Sequence[str] | None


@dataclass(frozen=True)
class Enrolled:
    """What became of one GPU. With no `die_id` it was not enrolled, and the note says why."""

    host: str | None
    gpu_uuid: str
    model: str
    die_id: str | None = None
    label: str | None = None
    watch: bool = False
    note: str | None = None


@dataclass(frozen=True)
class Missing:
    """An enrolled die that its host no longer shows."""

    host: str | None
    gpu_uuid: str
    die_id: str
    label: str


@dataclass(frozen=True)
class Answer:
    """What every verdict rests on, and the hosts and GPUs that gave nothing."""

    run_ids: list[str]
    failures: list[FoldedFailure]
    replayed: bool


@dataclass(frozen=True)
class Enrolments(Answer):
    gpus: list[Enrolled]

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(plain(self.gpus))


@dataclass(frozen=True)
class Checks(Answer):
    """`verdict` is "different" if any check is, "same" if all are and none lacks, else "inconclusive"."""

    verdict: str
    checks: list[Check]
    missing: list[Missing]

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(plain(self.checks))


@dataclass(frozen=True)
class Counted(Answer):
    census: Census


def enroll(
    hosts: Sequence[str] = (),
    *,
    run: Runs = None,
    label: str | None = None,
    watch: bool = False,
    dataset: str | Path = DEFAULT_DATASET,
    **reach: Unpack[Reach],
) -> Enrolments:
    """Keep a template of each GPU's die. A die that is enrolled already keeps its id, and is refreshed."""
    store = Dataset(dataset)
    enrolled, calibrations = stored_dies(store), known_calibrations(store)
    sittings = Sittings(store, run, hosts, reach)
    # The last sitting of each GPU, under all its protocols.
    gpus: dict[tuple, list[Template]] = {}
    for template in sittings.judged(ENROLMENT_PROCESSES, list):
        earlier = gpus.get((template.host, template.gpu_uuid), [])
        gpus[template.host, template.gpu_uuid] = [
            *(t for t in earlier if t.sitting == template.sitting),
            template,
        ]
    uuids = {uuid for _, uuid in gpus}
    by_id, by_uuid, unclaimed = defaultdict(list), defaultdict(list), defaultdict(list)
    for die in enrolled:
        by_id[die.die_id].append(die.template)
        by_uuid[die.template.gpu_uuid].append(die)
        if die.template.host and die.template.gpu_uuid not in uuids:
            unclaimed[die.template.host].append(die)
    labels = {die.label: die.die_id for die in enrolled}
    outcomes, added = [], []
    # In a fixed order, so that a die keeps its number.
    for number, (host, uuid) in enumerate(sorted(gpus, key=lambda gpu: (gpu[0] or "", gpu[1])), 1):
        gpu = gpus[host, uuid]
        wanted = label and (label if len(gpus) == 1 else f"{label}-{number}")
        outcome = _enrolment(gpu, by_uuid[uuid] or unclaimed[host], calibrations, wanted, watch)
        unclaimed[host] = [die for die in unclaimed[host] if die.die_id != outcome.die_id]
        if outcome.die_id and outcome.label:
            if labels.setdefault(outcome.label, outcome.die_id) != outcome.die_id:
                raise InputError(
                    "label-taken",
                    f"Another die is enrolled as {outcome.label!r}, so nothing was enrolled.",
                    f"Choose another: fleet enroll --run {sittings.run_ids[-1]} --label NAME",
                )
            # Its templates of other protocols take the new label and watch too.
            older = [replace(each, gpu_uuid=uuid) for each in by_id[outcome.die_id]]
            current = {each.kind.protocol: each for each in [*older, *gpu] if not each.impairment}
            added += [Die(outcome.die_id, outcome.label, outcome.watch, each) for each in current.values()]
        outcomes.append(outcome)
    store_dies(store, added)
    return Enrolments(sittings.run_ids, sittings.failures, sittings.replayed, outcomes)


def _enrolment(
    gpu: list[Template],
    candidates: list[Die],
    calibrations: Sequence[Calibration],
    label: str | None,
    watch: bool,
) -> Enrolled:
    first = gpu[0]
    outcome = Enrolled(first.host, first.gpu_uuid, first.kind.model)
    if all(template.impairment for template in gpu):
        return replace(outcome, note=f"Not enrolled: it {first.impairment}.")
    check = identification.identify(gpu, candidates, calibrations)[0] if candidates else None
    claimed = any(die.template.gpu_uuid == first.gpu_uuid for die in candidates)
    if check and check.verdict == "same":
        return replace(
            outcome,
            die_id=check.die_id,
            label=label or check.label,
            watch=watch or check.watch,
            note="Refreshed." if claimed else "Refreshed, under a new UUID.",
        )
    die_id = "die-" + secrets.token_hex(6)
    note = None
    if check and claimed:
        note = f"Its verdict against {check.label}, of the same UUID, is {check.verdict}."
    return replace(outcome, die_id=die_id, label=label or die_id, watch=watch, note=note)


def verify(
    hosts: Sequence[str] = (),
    *,
    run: Runs = None,
    die: str | None = None,
    enrolment: str | Path | None = None,
    dataset: str | Path = DEFAULT_DATASET,
    **reach: Unpack[Reach],
) -> Checks:
    """Is each GPU the die that was enrolled? With `die` (a label, id or UUID): is that die among them?"""
    store = Dataset(dataset)
    enrolled, calibrations = _gallery(store, enrolment), known_calibrations(store)
    _refuse_dies_as_hosts(hosts, enrolled)
    enrolled = named(enrolled, die) if die else enrolled

    def judge(seen: list[Template]) -> tuple[list[Check], list[Die]]:
        if die and seen:
            return [identification.find(seen, enrolled, calibrations)], []
        checks = identification.verify(seen, enrolled, calibrations)
        return checks, identification.missing(seen, enrolled, checks)

    sittings = Sittings(store, run, hosts, reach, _protocol(enrolled))
    checks, absent = sittings.judged(1, judge, lambda outcome: _doubtful(outcome[0]))
    if die and sittings.failures and checks and checks[0].verdict == "different":
        notes = (*checks[0].notes, "Some GPUs could not be measured, and the die may be one of them.")
        checks = [replace(checks[0], verdict="inconclusive", notes=notes)]
    failed = {gpu for failure in sittings.failures for gpu in failure.gpus}
    missing = [
        Missing(each.template.host, each.template.gpu_uuid, each.die_id, each.label)
        for each in absent
        if each.template.gpu_uuid not in failed
    ]
    return _checks(sittings, checks, missing)


def identify(
    hosts: Sequence[str] = (),
    *,
    run: Runs = None,
    enrolment: str | Path | None = None,
    dataset: str | Path = DEFAULT_DATASET,
    **reach: Unpack[Reach],
) -> Checks:
    """Which enrolled die is each GPU? A check that comes out "different" means none of them."""
    store = Dataset(dataset)
    enrolled, calibrations = _gallery(store, enrolment), known_calibrations(store)
    sittings = Sittings(store, run, hosts, reach, _protocol(enrolled))
    checks = sittings.judged(1, lambda seen: identification.identify(seen, enrolled, calibrations), _doubtful)
    return _checks(sittings, checks, [])


def census(
    hosts: Sequence[str] = (),
    *,
    run: Runs = None,
    enrolment: str | Path | None = None,
    dataset: str | Path = DEFAULT_DATASET,
    **reach: Unpack[Reach],
) -> Counted:
    """How many dies stand behind these GPUs? Every die in an `enrolment` file joins the watch list."""
    store = Dataset(dataset)
    listed = [replace(die, watch=True) for die in dies_in_file(Path(enrolment))] if enrolment else []
    watched = {(die.die_id, die.template.kind): die for die in [*stored_dies(store), *listed]}
    calibrations = known_calibrations(store)

    def doubtful(found: Census) -> set[str | None]:
        gpus = [*(gpu for link in found.suspects for gpu in (link.first, link.second))]
        return {gpu.host for gpu in [*gpus, *(each.gpu for each in found.unjudged)]} | _doubtful(
            found.watched
        )

    sittings = Sittings(store, run, hosts, reach)
    found = sittings.judged(1, lambda seen: take_census(seen, list(watched.values()), calibrations), doubtful)
    return Counted(sittings.run_ids, sittings.failures, sittings.replayed, found)


def _gallery(store: Dataset, enrolment: str | Path | None) -> list[Die]:
    return dies_in_file(Path(enrolment)) if enrolment else required_dies(store)


def _refuse_dies_as_hosts(hosts: Sequence[str], enrolled: Sequence[Die]) -> None:
    names = {name for die in enrolled for name in (die.label, die.die_id, die.template.gpu_uuid)}
    # An enrolment file names no hosts, so there a label may well be one.
    known = {die.template.host or die.label for die in enrolled}
    for name in names.intersection(hosts) - known:
        hint = f"Write --die {name}, or {name}={name} for a host of that name."
        raise InputError("die-as-host", f"{name!r} is an enrolled die, but arguments are hosts.", hint)


def _protocol(enrolled: Sequence[Die]) -> str:
    """What to measure with, so that every die can be compared."""
    best = {die.die_id: die.template.matcher for die in enrolled}
    best |= {die.die_id: die.template.matcher for die in enrolled if die.template.matcher != PER_SM}
    needed = {"published" if matcher == PER_SM else "tuned" for matcher in best.values()}
    return needed.pop() if len(needed) == 1 else "both"


def _doubtful(checks: Sequence[Check]) -> set[str | None]:
    return {check.host for check in checks if check.verdict == "inconclusive"}


def _checks(sittings: Sittings, checks: list[Check], missing: list[Missing]) -> Checks:
    answers = {check.verdict for check in checks}
    settled = answers == {"same"} and not sittings.failures and not missing
    verdict = "different" if "different" in answers else "same" if settled else "inconclusive"
    return Checks(sittings.run_ids, sittings.failures, sittings.replayed, verdict, checks, missing)
