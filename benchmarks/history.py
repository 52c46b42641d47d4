"""Writes the dataset that a fleet's nightly runs would leave: python -m benchmarks.history FOLDER

Each die is one of the shipped H200s with a fixed offset of its own, measured with fresh noise. It is for
timing only. One die is swapped in the last week, one host is down every tenth night, and the fleet moves to
another driver two thirds of the way through.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from fleet.planning.units import unit_id
from fleet.store.arrays import array
from fleet.store.dataset import Dataset
from fleet.store.file_names import appended_name
from fleet.store.parquet import write_file
from fleet.store.partitions import folder_path
from fleet.store.rows import to_arrow
from fleet.store.schemas import TABLES

RECORDED = Path(__file__).parents[1] / "datasets/h200"
REPLICATES = 4
# A run writes about once a second, and this many hosts finish in that time.
HOSTS_IN_A_FILE = 10
DRIVERS = "580.178.04", "590.48.01"


@dataclass(frozen=True)
class Channel:
    example: dict
    dies: np.ndarray
    noise: float


def channels(dies: int) -> tuple[list[Channel], list[dict]]:
    """The channels that are vectors, and recorded histograms to draw from."""
    recorded = Dataset(RECORDED).rows("fingerprints", protocol="tuned-1", condition="baseline")
    random, made = np.random.default_rng(0), []
    for name in sorted({row["channel"] for row in recorded if row["bins"] is None}):
        rows = [row for row in recorded if row["channel"] == name]
        uuids = sorted({row["gpu_uuid"] for row in rows})
        each = [np.array([row["values"] for row in rows if row["gpu_uuid"] == uuid]) for uuid in uuids]
        means = np.array([values.mean(axis=0) for values in each])
        noise = np.median([(values - values.mean(axis=0)).std(axis=1).mean() for values in each])
        spread = (means - means.mean(axis=0)).std(axis=1).mean()
        own = means[np.arange(dies) % len(means)] + spread * random.normal(size=(dies, means.shape[1]))
        made.append(Channel(rows[0], own.astype(np.float32), float(noise)))
    return made, [row for row in recorded if row["bins"] is not None]


class History:
    def __init__(self, folder: Path, hosts: int, gpus: int, nights: int) -> None:
        self.dataset, self.hosts, self.gpus, self.nights = Dataset(folder), hosts, gpus, nights
        self.channels, self.histograms = channels(hosts * gpus + 1)
        self.configuration = Dataset(RECORDED).rows("hosts")[0]
        self.random = np.random.default_rng(1)
        self.last_night = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)

    def write(self) -> None:
        for night in range(self.nights):
            start = self.last_night - timedelta(days=self.nights - 1 - night)
            steps = [(host, step) for host in range(self.hosts) for step in (0, 1)]
            scopes = [self._step(start, host, step, start) | {"partial": False} for host, step in steps]
            self._put("scopes", to_arrow("scopes", scopes), start)
            for second, first in enumerate(range(0, self.hosts, HOSTS_IN_A_FILE), 1):
                time = start + timedelta(seconds=second)
                hosts = range(first, min(first + HOSTS_IN_A_FILE, self.hosts))
                for table, rows in self._results(night, start, time, hosts):
                    self._put(table, rows, time)

    def _results(self, night: int, start: datetime, time: datetime, hosts: range) -> Iterator[tuple]:
        driver = DRIVERS[3 * night >= 2 * self.nights > 6]
        configurations, units, measured, dies = [], [], [], []
        for host in hosts:
            config, active = (self._step(start, host, step, time) | {"attempt": 1} for step in (0, 1))
            if host == 1 and night % 10 == 5:
                down = {"status": "failed", "error_code": "unreachable", "message": "No route to host."}
                units += [config | down, active | down]
                continue
            said = {"boot": f"boot-{host}/1", "driver": driver}
            identity = dict.fromkeys(("dmi_uuid", "machine_id", "hostname"), f"machine-{host}")
            digest = f"{host}-{driver}"
            configurations.append(
                self.configuration | _provenance(config) | said | identity | {"fingerprint_sha256": digest}
            )
            units.append(config | {"status": "ok", "expected": 1})
            for gpu in range(self.gpus):
                slot = host * self.gpus + gpu
                uuid = f"GPU-{slot:08x}-0000-4000-8000-000000000000"
                card = {
                    "serial": f"{slot:013}",
                    "pci_id": f"0000:{gpu + 16:02x}:00.0",
                    "config_sha256": digest,
                }
                for replicate in range(REPLICATES):
                    unit = {"gpu_uuid": uuid, "replicate": replicate}
                    unit["unit_id"] = unit_id(active["host"], 1, uuid, replicate)
                    units.append(active | unit | {"status": "ok", "expected": self.gpus * REPLICATES})
                    measured.append(_provenance(active) | said | card | unit)
                    swapped = slot == 0 and night >= max(self.nights - 3, 1)
                    dies.append(self.hosts * self.gpus if swapped else slot)
        if measured:
            yield "hosts", to_arrow("hosts", configurations)
            yield "fingerprints", self._fingerprints(measured, dies)
        yield "units", to_arrow("units", units)

    def _fingerprints(self, measured: list[dict], dies: list[int]) -> pa.Table:
        example = self.channels[0].example | {"values": None}
        common = to_arrow("fingerprints", [example | row for row in measured])

        def rows(like: dict, **columns: list) -> pa.Table:
            columns |= {name: [like[name]] * len(dies) for name in ("channel", "gpu_seconds")}
            table = common
            for name, values in columns.items():
                at = table.schema.get_field_index(name)
                table = table.set_column(at, name, array(values, table.field(at).type))
            return table

        parts = []
        for channel in self.channels:
            noise = self.random.standard_normal((len(dies), channel.dies.shape[1]), dtype=np.float32)
            parts.append(rows(channel.example, values=list(channel.dies[dies] + channel.noise * noise)))
        drawn = [self.histograms[at] for at in self.random.integers(len(self.histograms), size=len(dies))]
        parts.append(rows(drawn[0], **{name: [row[name] for row in drawn] for name in ("values", "bins")}))
        by_unit = np.arange(len(parts) * len(dies)).reshape(len(parts), -1).T.ravel()
        return pa.concat_tables(parts).take(by_unit)

    def _step(self, start: datetime, host: int, step: int, time: datetime) -> dict:
        name = f"node{host:03}"
        return {
            "run_id": f"run-{start:%Y%m%d-%H%M%S}-000000000",
            "unit_id": unit_id(name, step, None, 0),
            "step": step,
            "host": name,
            "groups": [f"rack{host // 20}"],
            "measured_at": time,
            "source": "measured",
            "job": "nightly",
            "probe": ("config", "active")[step],
        }

    def _put(self, table: str, rows: pa.Table, time: datetime) -> None:
        """As `Dataset.append` would have at that time."""
        partition = {column: rows[column][0].as_py() for column in TABLES[table].partitions}
        path = f"{folder_path(table, partition)}/{appended_name(time)}"
        self.dataset.storage.put({path: partial(write_file, table, partition, [rows])})


def _provenance(step: dict) -> dict:
    return {name: value for name, value in step.items() if name not in ("job", "probe", "attempt")}


def write(folder: Path, hosts: int, gpus: int, nights: int) -> None:
    History(folder, hosts, gpus, nights).write()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in {"hosts": 200, "gpus": 8, "nights": 90}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    write(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
