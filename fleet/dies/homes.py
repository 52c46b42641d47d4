"""Which dies each host of a run should show."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from fleet.dies.die import Die, Gpu, Place
from fleet.dies.matching import Home
from fleet.dies.sightings import Sighting
from fleet.store.partitions import run_order

LOCAL = "local"


def homes(sighting: Sighting, gpus: Sequence[Gpu], dies: Sequence[Die]) -> dict[Place, Home]:
    by_host, failures, shown = defaultdict(list), defaultdict(list), defaultdict(set)
    for die in dies:
        by_host[die.place.host].append(die)
    for failure in sighting.failures:
        failures[place := sighting.place(failure.host)].append(failure)
        shown[place].add(failure.gpu)
    for gpu in gpus:
        shown[gpu.place].add(gpu.uuid)
    return {
        place: Home(
            [die for die in _residents(place, uuids, by_host[place.host]) if not die.retired_at],
            failures[place],
            place in sighting.partial,
        )
        for place, uuids in shown.items()
        if place.host
    }


def _residents(place: Place, shown: set[str | None], of_host: list[Die]) -> list[Die]:
    """Of the dies enrolled under this host's name, those of this machine.

    Format 1 does not say which machine `local` was, and a rebuilt container gets a new id. Dies that
    were enrolled together then belong to the machine that shows one of their UUIDs.
    """
    if place.host != LOCAL:
        return [die for die in of_host if not die.place.machine or place.machine in (None, die.place.machine)]
    own = [die for die in of_host if place.machine and die.place.machine == place.machine]
    together = defaultdict(list)
    for die in of_host:
        if not (own and die.place.machine):
            together[die.place.machine or die.boot or die.run_id].append(die)
    uuids = shown | {die.gpu_uuid for die in own}
    return own + [
        die for dies in together.values() if any(die.gpu_uuid in uuids for die in dies) for die in dies
    ]


def standing_dies(remembered: Sequence[Die], since: datetime | None) -> list[Die]:
    """What a host with no enrolment is held to: the dies seen since then, or in its last run before.

    A die that first came after one of those had left is not among them, whichever run met it first.
    """
    if since is None:
        return []
    dated = [(die.measured_at, die) for die in remembered if die.measured_at]
    dated.sort(key=lambda each: each[0])
    last_before = {die.place: die.run_id for time, die in dated if time < since}
    recent = [die for time, die in dated if time >= since or die.run_id == last_before[die.place]]
    first_to_leave = {die.place: run_order(die.run_id or "") for die in reversed(recent)}
    return [die for die in recent if run_order(die.first_run_id or "") <= first_to_leave[die.place]]
