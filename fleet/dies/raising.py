"""Which incident each finding raises."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fleet.analysis.verdicts.census import Census, Name
from fleet.dies import wording
from fleet.dies.die import Comparison, Die, Gpu, Place
from fleet.dies.incidents import BUSY, MAY_BE_WATCHED, Incident, digest
from fleet.dies.matching import Home, Match
from fleet.dies.sightings import Sighting
from fleet.dies.watching import Sighted


def of_gpu(each: Match, home: Home | None, explained: bool, present: set[Die]) -> Iterator[Incident]:
    """`explained`: it is a duplicate or a watched die, which says more than `unknown` or `renamed`."""
    gpu, expected, found = each.gpu, each.expected, each.found
    # A likeness to a die that is present is one between two GPUs, and the census's matter.
    resembles = each.resembles if each.resembles and each.resembles.die not in present else None
    if expected and expected.answer == "different":
        yield about("swapped", gpu, expected.die, wording.swapped(each))
    elif expected and expected.answer == "inconclusive":
        yield about("doubtful", gpu, expected.die, wording.doubtful(gpu, expected))
    elif gpu.best.impairment:
        yield about("doubtful", gpu, None, wording.unjudged(gpu, f"It {gpu.best.impairment}."))
    elif explained:
        return
    elif each.unknown and resembles:
        yield about("doubtful", gpu, resembles.die, wording.doubtful(gpu, resembles))
    elif each.unknown:
        yield about("unknown", gpu, each.die, wording.unknown(each))
    elif resembles and not found:
        yield _suspect(gpu, resembles)
    elif found and not found.die.retired_at:
        if found.die.gpu_uuid != gpu.uuid:
            yield about("renamed", gpu, found.die, wording.renamed(gpu, found.die, found.verdict.notes))
        if found.die.enrolled and found.die.place.host and home and found.die not in home.dies:
            yield about("moved", gpu, found.die, wording.moved(gpu, found.die))


def among_gpus(census: Census, matches: Sequence[Match], counts: bool) -> Iterator[Incident]:
    """What the GPUs are to each other."""
    sittings = {(*each.gpu.name, each.gpu.best.run_id): each for each in matches}

    def of(counted: Sequence) -> list[Match]:
        return [sittings[gpu.host, gpu.gpu_uuid, gpu.run_id] for gpu in counted]

    for duplicate in census.duplicates:
        group = of(duplicate.gpus)
        die = next((each.found.die for each in group if each.found and each.found.die.enrolled), None)
        message = wording.duplicate([each.gpu for each in group], die, duplicate.proved)
        shared = shared_subject("duplicate", (each.gpu.name for each in group))
        yield from (replace(about("duplicate", each.gpu, die, message), subject=shared) for each in group)
    for group in map(of, census.shared_uuids):
        # Where the UUID is enrolled, each GPU has had its own verdict.
        if not any(each.expected and each.expected.die.enrolled for each in group):
            gpus = [each.gpu for each in group]
            accused = [each for each in group if each.answer == "different"]
            yield from (
                about("swapped", gpu, None, wording.shared_uuid(gpu, gpus)) for gpu in gpus if not accused
            )
    for link in census.suspects:
        pair = of([link.first, link.second])
        message = wording.suspect_pair(*(each.gpu for each in pair))
        shared = shared_subject("suspect", [link.first.name, link.second.name])
        yield from (replace(about("suspect", each.gpu, each.die, message), subject=shared) for each in pair)
    for left_out in census.unjudged if counts else ():
        if not (gpu := of([left_out.gpu])[0].gpu).best.impairment:
            yield about("doubtful", gpu, None, wording.unjudged(gpu, left_out.reason))


def subject(kind: str, place: Place, uuid: str | None, die_id: str | None = None) -> str:
    return digest(kind, place, uuid, die_id)


def shared_subject(kind: str, gpus: Iterable[Name]) -> str:
    """Of a matter between GPUs, each of which gets an incident."""
    return digest(kind, *sorted(gpus, key=str))


def of_watched(sighted: Sighted) -> Incident:
    gpu, compared = sighted.match.gpu, sighted.comparison
    if compared.answer == "same":
        return about(
            "watched",
            gpu,
            compared.die,
            wording.watched(wording.named(gpu), gpu.uuid, compared.die, compared.verdict.notes),
        )
    if sighted.by_score:
        return _suspect(gpu, compared)
    other = "under another protocol" if compared.verdict.score is None else "at another clock"
    reason = f"It was measured {other} than a watched die, so that die cannot be ruled out."
    return replace(about("doubtful", gpu, None, wording.unjudged(gpu, reason)), cause=MAY_BE_WATCHED)


def _suspect(gpu: Gpu, compared: Comparison) -> Incident:
    die = compared.die
    incident = about("suspect", gpu, die, wording.suspect_die(gpu, compared))
    # A die that is put on the watch list is looked for afresh.
    return replace(incident, subject=digest(incident.subject, die.watch, die.watched_at))


def about(kind: str, gpu: Gpu, die: Die | None, message: str) -> Incident:
    seen = gpu.best
    return Incident(
        run_id=seen.run_id or "",
        kind=kind,
        host=seen.host,
        gpu_uuid=seen.gpu_uuid,
        **_naming(die),
        measured_at=seen.measured_at,
        message=message,
        serial=seen.serial,
        pci_id=seen.pci_id,
        machine=gpu.place.machine,
        cause=BUSY if kind == "doubtful" and "busy" in (seen.impairment or "") else None,
        subject=subject(kind, gpu.place, seen.gpu_uuid, _naming(die).get("die_id")),
    )


def absence(
    kind: str, sighting: Sighting, place: Place, uuid: str | None, die: Die | None, message: str
) -> Incident:
    return Incident(
        run_id=sighting.run_id,
        kind=kind,
        host=place.host,
        gpu_uuid=uuid,
        **_naming(die),
        measured_at=sighting.measured_at,
        message=message,
        serial=die.serial if die else None,
        pci_id=die.pci_id if die else None,
        machine=place.machine,
        subject=subject(kind, place, uuid),
    )


def _naming(die: Die | None) -> dict[str, Any]:
    return {"die_id": die.die_id, "label": die.label} if die and die.enrolled else {}
