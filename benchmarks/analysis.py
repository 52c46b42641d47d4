"""Times the pooled report, and a query for one die, on synthetic dies: python -m benchmarks.analysis"""

import argparse
import json
import os
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.timing import made_elsewhere, timed

VALUES = 4096
EACH_DIE = 100
RUNS = 10


def write(folder: Path, repeats: list[int], widths: dict[str, int], epochs: int) -> None:
    """Die i is measured repeats[i] times, spread over several runs and two drivers."""
    import numpy as np
    import pyarrow as pa

    from fleet.store.dataset import Dataset
    from fleet.store.rows import to_arrow

    random = np.random.default_rng(0)
    units = [(die, replicate) for die, count in enumerate(repeats) for replicate in range(count)]
    for channel, width in widths.items():
        dies = np.linspace(0, 1, width) + 0.004 * random.normal(size=(len(repeats), width))
        for run in range(RUNS):
            rows = [
                {
                    "run_id": f"run-{run}",
                    "unit_id": f"{die}-{replicate}",
                    "host": f"host-{die}",
                    "measured_at": datetime(2026, 1, 1 + run, tzinfo=UTC),
                    "source": "measured",
                    "gpu_uuid": f"GPU-{die:08x}",
                    "model": "Synthetic",
                    "sm_count": 84,
                    "driver": f"driver-{die % 2}",
                    "protocol": "synthetic",
                    "condition": "baseline",
                    "replicate": replicate,
                    "epoch": epoch,
                    "channel": channel,
                }
                for die, replicate in units[run::RUNS]
                for epoch in range(epochs)
            ]
            values = np.float32(dies)[[die for die, _ in units[run::RUNS] for _ in range(epochs)]]
            values += 0.001 * random.standard_normal(values.shape, dtype=np.float32)
            vectors = pa.ListArray.from_arrays(
                np.arange(len(rows) + 1, dtype=np.int32) * width, values.ravel()
            )
            table = to_arrow("fingerprints", rows)
            table = table.set_column(table.schema.get_field_index("values"), "values", vectors)
            Dataset(folder).append("fingerprints", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fingerprints", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    dies = arguments.fingerprints // EACH_DIE
    study = [6] * 17 + [5] * 2, {"p1": 256, "p2": 84, "p3": VALUES}, 3
    cases = {"19 dies, 112 measurements, 3 channels, 3 epochs": study} | {
        f"{count * EACH_DIE:,} fingerprints of {count:,} dies": ([EACH_DIE] * count, {"p3": VALUES}, 1)
        for count in (dies // 10, dies)
    }
    print(f"{len(os.sched_getaffinity(0))} cores, median of {arguments.repeats}\n")
    print("| Data | Report s | Report GiB | Right | Query s | Rows |\n|---|---|---|---|---|---|")
    for name, case in cases.items():
        with made_elsewhere(write, *case) as folder:
            seconds, peak, output = timed(
                arguments.repeats, "report", "pooled", "--json", "--dataset", folder
            )
            group = json.loads(output)["groups"][-1]
            one_die = f"SELECT * FROM fingerprints WHERE gpu_uuid = 'GPU-{len(case[0]) // 2:08x}'"
            query_seconds, _, table = timed(arguments.repeats, "query", one_die, "--dataset", folder)
        right, rows = f"{group['correct']}/{group['total']}", table.splitlines()[-1]
        print(f"| {name} | {seconds:.2f} | {peak:.2f} | {right} | {query_seconds:.2f} | {rows} |", flush=True)


if __name__ == "__main__":
    main()
