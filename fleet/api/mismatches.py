"""What a scheduled run found wrong with its dies."""

from dataclasses import replace
from pathlib import Path

from fleet.analysis.verdicts import identification
from fleet.analysis.verdicts.census import take_census
from fleet.analysis.verdicts.identification import Die
from fleet.analysis.verdicts.templates import by_boot, templates
from fleet.api.calibrations import known_calibrations
from fleet.api.dies import stored_dies
from fleet.api.sittings import read_fingerprints
from fleet.reports.census import census_findings
from fleet.store.dataset import Dataset

# How far back a scheduled run looks for a host's earlier dies.
EARLIER_RUNS = 5


def mismatches(run_id: str, dataset: str | Path) -> list[str]:
    """A run's swapped, duplicated and watch-listed dies, in plain words."""
    store = Dataset(dataset)
    enrolled, calibrations = stored_dies(store), known_calibrations(store)
    before_restart, now = by_boot(templates(read_fingerprints(store, [run_id])))
    hosts = list({template.host for template in now})
    runs = sorted(
        run for run in set(store.read("fingerprints", ["run_id"], host=hosts)["run_id"]) if run < run_id
    )
    before = templates(read_fingerprints(store, runs[-EARLIER_RUNS:], host=hosts)) + before_restart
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
    found = take_census(now, enrolled, calibrations)
    # Among many GPUs a duplicate is only a suspect. Some suspects are false, so each is told just once.
    familiar = {(each.host, each.gpu_uuid) for each in before}
    new = [
        link
        for link in found.suspects
        if link.matched and not familiar >= {(gpu.host, gpu.gpu_uuid) for gpu in (link.first, link.second)}
    ]
    findings = census_findings(replace(found, suspects=new, suspect_pairs=len(new)))
    told = [each for each in findings if each.level == "alert" or each.topic in ("suspect", "watched")]
    return [*swapped.values(), *(finding.text for finding in told)]
