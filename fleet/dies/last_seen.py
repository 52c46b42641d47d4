"""A census of the GPUs as each host last showed them, whichever run that was."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fleet.analysis.verdicts.census import Census
from fleet.analysis.verdicts.columns import listed
from fleet.dies import wording
from fleet.dies.account import Account
from fleet.dies.answers import watched_checks
from fleet.dies.audit import chosen_runs, selected
from fleet.dies.die import Die
from fleet.dies.incidents import Incident
from fleet.dies.judgement import CENSUS, Judgement
from fleet.dies.sightings import Sighting, merged, read_sighting
from fleet.dies.standing import COLUMNS, Standing
from fleet.store.dataset import Dataset
from fleet.store.partitions import run_order

_FILTERS = ("host", "group", "model", "since", "until", "protocol")
_OF_A_CENSUS = ("duplicate", "watched", "suspect")


def census_as_last_seen(store: Dataset, filters: Mapping[str, Any]) -> tuple[Census, list[Incident]]:
    account = Account(store, store)
    chosen = {name: filters.get(name) for name in _FILTERS}
    # The stored verdicts say which run saw each GPU last, at a fraction of the fingerprints' cost.
    record = selected(account.record(chosen_runs(account, filters), COLUMNS), filters)
    wanted = {(host, uuid) for host, _, uuid in Standing(account, record).shown}
    runs = defaultdict(set)
    columns = (listed(record["verdicts"][name]) for name in ("run_id", "host", "gpu_uuid"))
    for run_id, host, uuid in zip(*columns, strict=True):
        runs[run_id].add((host, uuid))
    sightings: list[Sighting] = []
    for run_id in sorted(runs, key=run_order, reverse=True):
        if not wanted.isdisjoint(runs[run_id]):
            sighting = read_sighting(store, run_id, **chosen)
            if gpus := [gpu for gpu in sighting.gpus if gpu.name in wanted]:
                sightings.append(replace(sighting, boots=[gpus], failures=[]))
                wanted -= {gpu.name for gpu in gpus}
    if not sightings:
        return Census(), []
    judgement = account.judge(merged(sightings), CENSUS)
    judgement.census.watched = watched_checks(judgement)
    return judgement.census, list(_incidents(judgement, account.register.dies))


def _incidents(judgement: Judgement, dies: Sequence[Die]) -> Iterator[Incident]:
    """Those of a census, but for what only seems so because the hosts were last seen at different times."""
    shared = {gpus[0].gpu_uuid for gpus in judgement.census.shared_uuids}
    retired = {die.die_id: die.retired_at for die in dies}
    apart = {
        gpu.name: each.gpus
        for each in judgement.census.duplicates
        for gpu in each.gpus
        if not each.proved and len({one.run_id for one in each.gpus}) == len(each.gpus)
    }
    for each in judgement.incidents:
        retired_at = retired.get(each.die_id or "")
        if each.kind == "watched" and retired_at and each.measured_at and each.measured_at < retired_at:
            continue
        if each.kind == "duplicate" and (gpus := apart.get((each.host, each.gpu_uuid or ""))):
            yield replace(each, kind="renamed", message=wording.seen_apart([gpu.name for gpu in gpus]))
        elif each.kind in _OF_A_CENSUS or each.gpu_uuid in shared:
            yield each
