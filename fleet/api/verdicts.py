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
from fleet.analysis.verdicts.templates import Template, templates
from fleet.analysis.verdicts.trials import ENROLMENT_PROCESSES
from fleet.api.calibrations import known_calibrations
from fleet.api.dies import dies_in_file, named, require_some, store_dies, stored_dies
from fleet.api.sittings import Reach, Sittings, read_fingerprints
from fleet.campaign.summary import FoldedFailure
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.reports.census import census_findings
from fleet.store.dataset import Dataset
from fleet.text import plain

Runs = str | Sequence[str] | None
# How far back a scheduled run looks for a host's earlier dies.
EARLIER_RUNS = 5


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
    """`verdict` is "different" if any check is, "same" if all are and nothing failed, else "inconclusive"."""

    verdict: str
    checks: list[Check]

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
    by_uuid = defaultdict(list)
    for die in enrolled:
        by_uuid[die.template.gpu_uuid].append(die)
    labels = {die.label: die.die_id for die in enrolled}
    outcomes, added = [], []
    for number, gpu in enumerate(gpus.values(), 1):
        wanted = label and (label if len(gpus) == 1 else f"{label}-{number}")
        outcome = _enrolment(gpu, by_uuid[gpu[0].gpu_uuid], calibrations, wanted, watch)
        if outcome.die_id and outcome.label:
            if labels.setdefault(outcome.label, outcome.die_id) != outcome.die_id:
                raise InputError(
                    "label-taken",
                    f"Another die is enrolled as {outcome.label!r}, so nothing was enrolled.",
                    f"Choose another: fleet enroll --run {sittings.run_ids[-1]} --label NAME",
                )
            # Its templates of other protocols take the new label and watch too.
            older = [die.template for die in by_uuid[outcome.gpu_uuid] if die.die_id == outcome.die_id]
            current = {each.kind.protocol: each for each in [*older, *gpu] if not each.impairment}
            added += [Die(outcome.die_id, outcome.label, outcome.watch, each) for each in current.values()]
        outcomes.append(outcome)
    store_dies(store, added)
    return Enrolments(sittings.run_ids, sittings.failures, sittings.replayed, outcomes)


def _enrolment(
    gpu: list[Template],
    claimants: list[Die],
    calibrations: Sequence[Calibration],
    label: str | None,
    watch: bool,
) -> Enrolled:
    first = gpu[0]
    outcome = Enrolled(first.host, first.gpu_uuid, first.kind.model)
    if all(template.impairment for template in gpu):
        return replace(outcome, note=f"Not enrolled: it {first.impairment}.")
    check = identification.identify(gpu, claimants, calibrations)[0] if claimants else None
    if check and check.verdict == "same":
        return replace(
            outcome,
            die_id=check.die_id,
            label=label or check.label,
            watch=watch or check.watch,
            note="Refreshed.",
        )
    die_id = "die-" + secrets.token_hex(6)
    note = f"Its verdict against {check.label}, of the same UUID, is {check.verdict}." if check else None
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
    enrolled = named(enrolled, die) if die else enrolled

    def judge(seen: list[Template]) -> list[Check]:
        if die and seen:
            return [identification.find(seen, enrolled, calibrations)]
        return identification.verify(seen, enrolled, calibrations)

    sittings = Sittings(store, run, hosts, reach, _protocol(enrolled))
    checks = sittings.judged(1, judge, _doubtful)
    if die and sittings.failures and checks and checks[0].verdict == "different":
        notes = (*checks[0].notes, "Some GPUs could not be measured, and the die may be one of them.")
        checks = [replace(checks[0], verdict="inconclusive", notes=notes)]
    return _checks(sittings, checks)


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
    return _checks(sittings, checks)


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


def mismatches(run_id: str, dataset: str | Path) -> list[str]:
    """A run's swapped, duplicated and watch-listed dies, in plain words."""
    store = Dataset(dataset)
    enrolled, calibrations = stored_dies(store), known_calibrations(store)
    seen = templates(read_fingerprints(store, [run_id]))
    last_boot = {template.host: template.boot for template in seen}
    now = [template for template in seen if template.boot == last_boot[template.host]]
    hosts = list(last_boot)
    runs = sorted(
        run for run in set(store.read("fingerprints", ["run_id"], host=hosts)["run_id"]) if run < run_id
    )
    before = templates(read_fingerprints(store, runs[-EARLIER_RUNS:], host=hosts))
    before += [template for template in seen if template.boot != last_boot[template.host]]
    earlier = {
        (each.run_id, each.host, each.gpu_uuid, each.kind): Die(
            each.gpu_uuid, f"{each.gpu_uuid} in {each.run_id}", False, each
        )
        for each in before
        if not each.impairment
    }
    # Against both: an enrolment catches slow drift, and the last run a die that was never enrolled.
    swapped = {
        (check.host, check.gpu_uuid): f"{check.gpu_uuid} on {check.host} is another die than {check.label}."
        for known in (list(earlier.values()), enrolled)
        for check in identification.verify(now, known, calibrations, only_claimed=True)
        if check.verdict == "different"
    }
    findings = census_findings(take_census(now, enrolled, calibrations))
    return [*swapped.values(), *(finding.text for finding in findings if finding.level == "alert")]


def _gallery(store: Dataset, enrolment: str | Path | None) -> list[Die]:
    return dies_in_file(Path(enrolment)) if enrolment else require_some(stored_dies(store))


def _protocol(enrolled: Sequence[Die]) -> str:
    """What to measure with, so that every die can be compared."""
    best = {die.die_id: die.template.matcher for die in enrolled}
    best |= {die.die_id: die.template.matcher for die in enrolled if die.template.matcher != PER_SM}
    needed = {"published" if matcher == PER_SM else "tuned" for matcher in best.values()}
    return needed.pop() if len(needed) == 1 else "both"


def _doubtful(checks: Sequence[Check]) -> set[str | None]:
    return {check.host for check in checks if check.verdict == "inconclusive"}


def _checks(sittings: Sittings, checks: list[Check]) -> Checks:
    answers = {check.verdict for check in checks}
    settled = answers == {"same"} and not sittings.failures
    verdict = "different" if "different" in answers else "same" if settled else "inconclusive"
    return Checks(sittings.run_ids, sittings.failures, sittings.replayed, verdict, checks)
