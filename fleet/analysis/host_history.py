"""What changed on each host by its own account, and which hosts claim the same identifiers."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import pandas as pd

from fleet.analysis.configuration import Difference, differences, stored_fields
from fleet.analysis.distances import members_of
from fleet.analysis.visits import in_order

# The host answered, and the GPU was not there.
_ABSENT = ["no-gpu", "gpu-lost"]


@dataclass(frozen=True)
class GpuChange:
    host: str
    gpu_uuid: str
    change: Literal["vanished", "appeared"]
    run_id: str
    step: int


@dataclass(frozen=True)
class ConfigurationChange:
    host: str
    run_id: str
    step: int
    differences: list[Difference]


@dataclass(frozen=True)
class SharedIdentifier:
    field: str
    value: str
    hosts: list[str]


def gpu_changes(fingerprints: pd.DataFrame, units: Iterable[pd.DataFrame]) -> list[GpuChange]:
    """Between the steps at which a host listed its GPUs. One that was busy or failed was still there."""
    step, columns = ["host", "run_id", "step"], ["host", "run_id", "step", "gpu_uuid", "measured_at"]
    listed = [fingerprints.loc[~fingerprints["source"].isin(["imported"]), columns]]
    for rows in units:
        absent = rows["error_code"].isin(_ABSENT)
        rows = rows.assign(gpu_uuid=rows["gpu_uuid"].mask(absent))[absent | rows["gpu_uuid"].notna()]
        listed.append(rows.loc[~rows["source"].isin(["imported"]), columns].drop_duplicates(columns[:-1]))
    rows = pd.concat(listed, ignore_index=True).dropna(subset=step)
    uuids, names = pd.factorize(rows["gpu_uuid"], sort=True)
    steps = rows.groupby(step, sort=False, observed=True).ngroup().to_numpy()
    present = {number: set(uuids[at].tolist()) - {-1} for number, at in members_of(steps).items()}
    changes: list[GpuChange] = []
    latest: dict[str, set[int]] = {}
    for now in in_order(rows.assign(number=steps).drop_duplicates("number")).itertuples():
        after = present[now.number]
        before, latest[now.host] = latest.get(now.host, after), after
        changes += [
            GpuChange(now.host, names[n], "vanished", now.run_id, now.step) for n in sorted(before - after)
        ]
        changes += [
            GpuChange(now.host, names[n], "appeared", now.run_id, now.step) for n in sorted(after - before)
        ]
    return sorted(changes, key=lambda change: change.host)


def configuration_changes(hosts: pd.DataFrame) -> list[ConfigurationChange]:
    ordered = in_order(hosts.dropna(subset="host")).sort_values("host", kind="stable")
    states = ordered[["host", "fingerprint_sha256"]].fillna("")
    changes = []
    for before, after in pairwise(ordered[(states != states.shift()).any(axis=1)].to_dict("records")):
        if before["host"] == after["host"] and (changed := differences(*map(stored_fields, (before, after)))):
            changes.append(ConfigurationChange(after["host"], after["run_id"], after["step"], changed))
    return changes


def shared_identifiers(hosts: pd.DataFrame, fingerprints: pd.DataFrame) -> list[SharedIdentifier]:
    """Machine ids and DMI UUIDs claimed by several hosts, and GPU UUIDs claimed by several in one run."""
    measured = fingerprints[fingerprints["source"] != "imported"]
    # An unreadable field holds a placeholder, the same on every host.
    readable = [names is None or "dmi_uuid" not in list(names) for names in hosts["unreadable"]]
    claims = [
        (hosts, ["machine_id"]),
        (hosts.loc[readable], ["dmi_uuid"]),
        (measured, ["gpu_uuid", "run_id"]),
    ]
    shared: dict[tuple[str, str], set[str]] = {}
    for rows, key in claims:
        rows = rows[[*key, "host"]].dropna().drop_duplicates()
        for row in rows[rows.duplicated(key, keep=False)].itertuples(index=False):
            shared.setdefault((key[0], row[0]), set()).add(row.host)
    return [SharedIdentifier(field, value, sorted(names)) for (field, value), names in sorted(shared.items())]
