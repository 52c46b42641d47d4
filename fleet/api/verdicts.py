"""Ask which die a GPU is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from fleet.analysis.verdicts import identification
from fleet.analysis.verdicts.census import Census, take_census
from fleet.analysis.verdicts.identification import Check, Die
from fleet.analysis.verdicts.matchers import PER_SM
from fleet.analysis.verdicts.templates import Template
from fleet.api.calibrations import known_calibrations
from fleet.api.dies import dies_in_file, named, required_dies, stored_dies
from fleet.api.sittings import Answer, Reach, Runs, Sittings
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.store.dataset import Dataset
from fleet.text import plain


@dataclass(frozen=True)
class Missing:
    """An enrolled die that its host no longer shows."""

    host: str | None
    gpu_uuid: str
    die_id: str
    label: str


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
