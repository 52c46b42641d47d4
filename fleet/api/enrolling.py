"""Enrol the dies behind some GPUs."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from fleet.analysis.verdicts import identification
from fleet.analysis.verdicts.calibration import Calibration
from fleet.analysis.verdicts.identification import Die
from fleet.analysis.verdicts.templates import Template
from fleet.analysis.verdicts.trials import ENROLMENT_PROCESSES
from fleet.api.calibrations import known_calibrations
from fleet.api.dies import store_dies, stored_dies
from fleet.api.sittings import Answer, Reach, Runs, Sittings
from fleet.errors import InputError
from fleet.locations import DEFAULT_DATASET
from fleet.store.dataset import Dataset
from fleet.text import plain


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
class Enrolments(Answer):
    gpus: list[Enrolled]

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(plain(self.gpus))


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
