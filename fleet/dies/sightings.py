"""What one stored run saw, and what it should have seen and did not."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from fleet.analysis.verdicts.matchers import VERDICT_CHANNELS
from fleet.analysis.verdicts.templates import COLUMNS, Template, merit, templates
from fleet.campaign.progress.tally import FailedUnit, Tally
from fleet.dies.die import Gpu, Place
from fleet.store.dataset import Dataset
from fleet.store.partitions import run_order
from fleet.store.units import WHOLE_HOST

FINGERPRINTING = ("active", "stressed")
UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Sighting:
    """`boots` has the GPUs of each boot in turn; the last entry has every host's last boot.

    `failures` are those that left a host or a GPU unchecked. On a `partial` host only some GPUs were chosen.
    """

    run_id: str
    boots: list[list[Gpu]]
    failures: list[FailedUnit] = field(default_factory=list)
    places: dict[str | None, Place] = field(default_factory=dict)
    partial: frozenset[Place] = frozenset()
    groups: dict[str | None, Sequence[str]] = field(default_factory=dict)
    replayed: bool = False
    measured_at: datetime | None = None
    # Whether the run took fingerprints, or was meant to.
    is_check: bool = True

    @property
    def gpus(self) -> list[Gpu]:
        return self.boots[-1]

    def place(self, host: str | None) -> Place:
        return self.places.get(host) or Place(host)


def read_templates(store: Dataset, run_id: str, **filters: Any) -> list[Template]:
    return templates(store.arrow("fingerprints", COLUMNS, run_id=run_id, channel=VERDICT_CHANNELS, **filters))


def read_sighting(store: Dataset, run_id: str, **filters: Any) -> Sighting:
    found, tally = read_templates(store, run_id, **filters), Tally.read(store, run_id)
    # Replayed rows never mix with real ones.
    replayed = bool(found) and all(each.kind.replayed for each in found)
    found = [each for each in found if each.kind.replayed == replayed]
    places: dict[str | None, Place] = {host: Place(host, each.machine) for host, each in tally.scopes.items()}
    boots = _by_boot(found, places)
    times = [*(each.measured_at for each in found), *(each.planned_at for each in tally.scopes.values())]
    return Sighting(
        run_id,
        boots,
        _unchecked(tally, found),
        places,
        frozenset(places[host] for host, scope in tally.scopes.items() if scope.partial),
        {host: scope.groups for host, scope in tally.scopes.items()},
        replayed,
        max(filter(None, times), default=None),
        bool(found) or not set(FINGERPRINTING).isdisjoint(tally.probes.values()),
    )


def merged(sightings: Sequence[Sighting], latest_only: bool = False) -> Sighting:
    """Several runs as one, of each GPU all its sittings or only the latest. No host is then seen whole."""
    ordered = sorted(sightings, key=lambda each: run_order(each.run_id))
    gpus = [gpu for each in ordered for gpu in each.gpus]
    if latest_only:
        latest: dict[tuple, Gpu] = {}
        for each in ordered:
            # What a host showed before its last whole view has left it.
            failed = {each.place(failure.host) for failure in each.failures}
            whole = {gpu.place for gpu in each.gpus if gpu.place.host} - each.partial - failed
            latest = {name: gpu for name, gpu in latest.items() if gpu.place not in whole}
            latest |= {(gpu.place, gpu.uuid): gpu for gpu in each.gpus}
        gpus = list(latest.values())
    return replace(
        ordered[0],
        boots=[sorted(gpus, key=_in_order)],
        failures=[failure for each in ordered for failure in each.failures],
        places={host: place for each in ordered for host, place in each.places.items()},
        partial=frozenset(gpu.place for gpu in gpus),
    )


def _in_order(gpu: Gpu) -> tuple[str, str]:
    return gpu.place.host or "", gpu.uuid


def _by_boot(found: Sequence[Template], places: dict[str | None, Place]) -> list[list[Gpu]]:
    hosts: dict[str, dict[tuple, dict[str, list[Template]]]] = defaultdict(dict)
    for each in found:
        # Imported files name no host and no boot: each UUID stands alone, and the phase marks a restart.
        boot = hosts[each.host or each.gpu_uuid].setdefault((each.boot, "restarted" in each.conditions), {})
        boot.setdefault(each.gpu_uuid, []).append(each)
    boots: list[list[Gpu]] = [[] for _ in range(max(map(len, hosts.values()), default=1))]
    for of_host in hosts.values():
        for gpus, sittings in zip(boots[-len(of_host) :], of_host.values(), strict=True):
            for sitting in sittings.values():
                best_first = sorted(sitting, key=lambda each: (bool(each.impairment), merit(each)))
                gpus.append(Gpu(places.get(sitting[0].host) or Place(sitting[0].host), tuple(best_first)))
    return [sorted(gpus, key=_in_order) for gpus in boots]


def _unchecked(tally: Tally, found: Sequence[Template]) -> list[FailedUnit]:
    checks = [step for step, probe in tally.probes.items() if probe in FINGERPRINTING]
    restarts = [
        step for step, probe in tally.probes.items() if probe == "reboot" and step < max(checks, default=0)
    ]
    steps = [
        (host, step)
        for (host, index), step in tally.steps.items()
        if index in checks and index > max(restarts, default=-1)
    ]
    done = {(host, gpu) for host, step in steps for gpu, _ in step.done if gpu}
    fingerprinted = {(each.host, each.gpu_uuid) for each in found}
    # A GPU that did not come back from a restart was not checked, whatever it showed before.
    gpus = fingerprinted & done if restarts else fingerprinted
    # A host that broke off may have GPUs that it never came to, unless another step heard it out.
    broke_off = {host for host, step in steps if WHOLE_HOST in step.failed}
    broke_off -= {host for host, step in steps if step.is_settled and WHOLE_HOST not in step.failed}
    measured = gpus | {(host, None) for host, _ in gpus if host not in broke_off}
    failures = {
        (each.host, each.gpu): each for each in tally.failures() if (each.host, each.gpu) not in measured
    }
    for host, gpu in sorted(done - fingerprinted):
        reason = "The run holds no fingerprint of it that can be judged.", "Measure it again."
        failures.setdefault((host, gpu), FailedUnit(host, 0, gpu, "no-fingerprints", *reason))
    hint = "Finish it with `fleet resume`."
    for host in tally.cut_short():
        unfinished = FailedUnit(host, 0, None, UNFINISHED, "The run stopped before it was done there.", hint)
        failures.setdefault((host, None), unfinished)
    return list(failures.values())
