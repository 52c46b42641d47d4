"""Incidents in words. Each says what was found, and which command accepts it if it was intended."""

from collections.abc import Sequence
from shlex import quote
from typing import TYPE_CHECKING

from fleet.dies.die import Comparison, Die, Gpu
from fleet.text import listed

if TYPE_CHECKING:
    from fleet.campaign.progress.tally import FailedUnit
    from fleet.dies.matching import Match


def card(host: str | None, pci_id: str | None, serial: str | None, uuid: str | None) -> str:
    """A GPU as a technician finds it."""
    marks = ", ".join(filter(None, [pci_id and f"PCI {pci_id}", serial and f"serial {serial}"]))
    return f"{uuid}{f' on {host}' if host else ''}{f' ({marks})' if marks else ''}"


def named(gpu: Gpu) -> str:
    return card(gpu.place.host, gpu.best.pci_id, gpu.best.serial, gpu.uuid)


def _die(die: Die) -> str:
    if not die.enrolled:
        return f"the die seen as {die.gpu_uuid} in {die.run_id}"
    return f"the retired die {die.label}" if die.retired_at else die.label


def _sentences(*parts: str | None) -> str:
    return " ".join(filter(None, parts))


def _enroll(gpu: Gpu, options: str = "") -> str:
    return f"run `fleet enroll{options}` on {gpu.place.host or 'that GPU'}"


def _identity(match: "Match") -> str | None:
    if other := match.found or match.resembles:
        home = f", last on {other.die.place.host}" if other.die.place.host else ""
        return f"It {'is' if match.found else 'may be'} {_die(other.die)}{home}."
    return None


def swapped(match: "Match") -> str:
    assert match.expected
    expected = listed([_die(die) for die in (match.expected.die, *match.or_instead_of)])
    place = f"stands in place of one of {expected}" if match.or_instead_of else f"is not {expected}"
    claim = ", although it has that die's UUID" if match.expected.die.gpu_uuid == match.gpu.uuid else ""
    return _sentences(
        f"{named(match.gpu)} {place}{claim}.",
        _identity(match),
        *(note for note in match.expected.verdict.notes if not note.startswith("It is the die")),
        f"If the card was replaced on purpose, {_enroll(match.gpu, ' --replace')}.",
    )


def shared_uuid(gpu: Gpu, gpus: Sequence[Gpu]) -> str:
    hosts = listed([each.place.host or each.best.run_id for each in gpus])
    return _sentences(
        f"{gpu.uuid} stands for {len(gpus)} different dies, on {hosts}.",
        "If that is intended, run `fleet enroll --replace` on those hosts.",
    )


def unknown(match: "Match") -> str:
    return _sentences(
        f"{named(match.gpu)} is none of the enrolled dies.",
        _identity(match),
        f"If it is yours, {_enroll(match.gpu)}.",
    )


def duplicate(gpus: Sequence[Gpu], die: Die | None, proved: bool) -> str:
    names = listed([named(gpu) for gpu in gpus], most=8)
    return _sentences(
        f"{names} are one die{f', {die.label}' if die else ''}:",
        "they took turns on it in a live test." if proved else "their fingerprints match.",
        "No command accepts that: offer the card under one name only.",
    )


def seen_apart(gpus: Sequence[tuple[str | None, str]]) -> str:
    names = listed([card(host, None, None, uuid) for host, uuid in gpus], most=8)
    return (
        f"{names} are one die, last seen in different runs. "
        "`fleet census` on those hosts tells whether it has moved, or is offered twice."
    )


def watched(gpu: str, uuid: str, die: Die, notes: Sequence[str]) -> str:
    was = f", enrolled as {die.gpu_uuid}" if die.gpu_uuid != uuid else ""
    return _sentences(
        f"{gpu} is the watched die {die.label}{was}.",
        die.watch_reason and f"Reason: {die.watch_reason.rstrip('.')}.",
        *notes,
        f"To allow it, run `fleet dies watch --off {quote(die.die_id)}`.",
    )


def unchecked(failure: "FailedUnit", die: Die | None) -> str:
    what = card(failure.host, die and die.pci_id, die and die.serial, failure.gpu)  # type: ignore[arg-type]
    label = f", enrolled as {die.label}," if die else ""
    return _sentences(
        f"{what + label if failure.gpu else failure.host} was not checked.", failure.message, failure.hint
    )


def missing(host: str | None, die: Die) -> str:
    what = card(None, die.pci_id, die.serial, die.gpu_uuid)
    accept = f"`fleet dies retire {quote(die.die_id)}`" if die.enrolled else f"`fleet enroll` on {host}"
    return f"{host} no longer shows {f'{die.label}, ' * die.enrolled}{what}. If it was removed, run {accept}."


def doubtful(gpu: Gpu, compared: Comparison) -> str:
    between = "Its score lies between those of the same die and of another."
    return _sentences(
        f"It cannot be told whether {named(gpu)} is {_die(compared.die)}.",
        *(compared.verdict.notes or [between]),
        f"Check again when it is idle. If the card was replaced on purpose, {_enroll(gpu, ' --replace')}.",
    )


def unjudged(gpu: Gpu, reason: str) -> str:
    return f"{named(gpu)} could not be compared with other dies. {reason}"


def suspect_pair(one: Gpu, other: Gpu) -> str:
    return (
        f"{named(one)} and {named(other)} may be one die, or two that are much alike. "
        "`fleet census` on both hosts tests that live; failing that, see `fleet dies distinct`."
    )


def suspect_die(gpu: Gpu, compared: Comparison) -> str:
    names = f"{quote(gpu.uuid)} {quote(compared.die.die_id)}"
    return _sentences(
        f"{named(gpu)} resembles {'the watched die ' * compared.die.watch}{_die(compared.die)},",
        "but that may be chance.",
        *compared.verdict.notes,
        f"If you know them to be two cards, run `fleet dies distinct {names}`." * compared.die.enrolled,
    )


def renamed(gpu: Gpu, die: Die, notes: Sequence[str]) -> str:
    was = f", which had the UUID {die.gpu_uuid}" * die.enrolled
    return _sentences(f"{named(gpu)} is {_die(die)}{was}.", *notes, f"To record that, {_enroll(gpu)}.")


def moved(gpu: Gpu, die: Die) -> str:
    home = "another machine" if die.place.host == gpu.place.host else die.place.host
    return f"{named(gpu)} is {_die(die)}, which was on {home}. To record that, {_enroll(gpu)}."
