"""What changed on each host by its own account, and which hosts claim the same identifiers."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import pandas as pd

from fleet.analysis.configuration import Difference, differences, stored_fields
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


def gpu_changes(fingerprints: pd.DataFrame, units: pd.DataFrame) -> list[GpuChange]:
    """Between the steps at which a host listed its GPUs. One that was busy or failed was still there."""
    columns = ["host", "run_id", "step", "measured_at", "gpu_uuid", "source"]
    absent = units["error_code"].isin(_ABSENT)
    listed = units.assign(gpu_uuid=units["gpu_uuid"].mask(absent))[absent | units["gpu_uuid"].notna()]
    rows = pd.concat([fingerprints[columns], listed[columns]], ignore_index=True)
    rows = in_order(rows[rows["source"] != "imported"]).drop_duplicates(
        ["host", "run_id", "step", "gpu_uuid"]
    )
    present: dict[str, dict[tuple[str, int], set[str]]] = {}
    for row in rows.itertuples():
        uuids = present.setdefault(row.host, {}).setdefault((row.run_id, row.step), set())
        if pd.notna(row.gpu_uuid):
            uuids.add(row.gpu_uuid)
    changes = []
    for host, steps in sorted(present.items()):
        for (_, before), ((run_id, step), after) in pairwise(steps.items()):
            changes += [GpuChange(host, uuid, "vanished", run_id, step) for uuid in sorted(before - after)]
            changes += [GpuChange(host, uuid, "appeared", run_id, step) for uuid in sorted(after - before)]
    return changes


def configuration_changes(hosts: pd.DataFrame) -> list[ConfigurationChange]:
    changes = []
    for host, history in in_order(hosts).groupby("host"):
        hashes = history["fingerprint_sha256"].fillna("")
        for before, after in pairwise(history[hashes != hashes.shift()].to_dict("records")):
            if changed := differences(stored_fields(before), stored_fields(after)):
                changes.append(ConfigurationChange(host, after["run_id"], after["step"], changed))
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
