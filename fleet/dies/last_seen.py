"""A census of the GPUs as each host last showed them, whichever run that was."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleet.analysis.verdicts.census import Census
from fleet.dies.account import Account
from fleet.dies.answers import watched_checks
from fleet.dies.audit import chosen_runs
from fleet.dies.die import Gpu
from fleet.dies.incidents import Incident
from fleet.dies.judgement import CENSUS
from fleet.dies.sightings import Sighting, merged, read_sighting
from fleet.store.dataset import Dataset

_FILTERS = ("host", "group", "model", "since", "until", "protocol")
_OF_A_CENSUS = ("duplicate", "watched", "suspect")


def census_as_last_seen(store: Dataset, filters: Mapping[str, Any]) -> tuple[Census, list[Incident]]:
    account = Account(store, store)
    chosen = {name: filters.get(name) for name in _FILTERS}
    # The stored verdicts say which run saw each host last, at a fraction of the fingerprints' cost.
    verdicts = account.record(chosen_runs(account, filters), ["host", "gpu_uuid", "source"])["verdicts"]
    rows = verdicts.select(["run_id", "host", "gpu_uuid", "source"]).to_pydict()
    replayed = set(rows["source"]) == {"replayed"}
    runs: dict[str, dict[str, None]] = {}
    for run_id, host, uuid, source in zip(*rows.values(), strict=True):
        # Imported files name no host, so there each UUID stands alone.
        if (source == "replayed") == replayed and host in (chosen["host"] or [host]):
            runs.setdefault(run_id, {})[host or uuid] = None
    done: set[str] = set()
    sightings: list[Sighting] = []
    for run_id in reversed([run for run in account.checked_runs() if run in runs]):
        if not done.issuperset(runs[run_id]):
            sighting = read_sighting(store, run_id, **chosen)
            gpus = [gpu for gpu in sighting.gpus if _key(gpu) not in done]
            sightings.append(replace(sighting, boots=[gpus], failures=[]))
            done.update(map(_key, gpus))
    if not sightings:
        return Census(), []
    judgement = account.judge(replace(merged(sightings), replayed=replayed), CENSUS)
    judgement.census.watched = watched_checks(judgement)
    shared = {gpus[0].gpu_uuid for gpus in judgement.census.shared_uuids}
    return judgement.census, [
        e for e in judgement.incidents if e.kind in _OF_A_CENSUS or e.gpu_uuid in shared
    ]


def _key(gpu: Gpu) -> str:
    return gpu.place.host or gpu.uuid
