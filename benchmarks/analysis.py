"""Time and peak memory of `fleet report pooled`, the whole command, on synthetic dies.

python benchmarks/analysis.py [--fingerprints 100000] [--repeats 3]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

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


def measure(folder: Path) -> tuple[float, float, dict]:
    command = [sys.executable, "-m", "fleet", "report", "pooled", "--json", "--dataset", str(folder)]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            sys.exit(f"The report failed with status {child.returncode}.")
        output.seek(0)
        return seconds, usage.ru_maxrss / 2**20, json.load(output)["groups"][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fingerprints", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    dies = arguments.fingerprints // EACH_DIE
    cases = {
        "19 dies, 112 measurements, 3 channels, 3 epochs": (
            [6] * 17 + [5] * 2,
            {"p1": 256, "p2": 84, "p3": VALUES},
            3,
        ),
        **{
            f"{count * EACH_DIE:,} fingerprints of {count:,} dies": ([EACH_DIE] * count, {"p3": VALUES}, 1)
            for count in (dies // 10, dies)
        },
    }
    print(f"{len(os.sched_getaffinity(0))} cores, median of {arguments.repeats}\n")
    print("| Data | Seconds | Peak GiB | Right |\n|---|---|---|---|")
    medians = []
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            # A child inherits its parent's peak memory, so the data is made elsewhere.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write, Path(folder), *case).result()
            times, peaks, groups = zip(
                *(measure(Path(folder)) for _ in range(arguments.repeats)), strict=True
            )
        seconds, peak = statistics.median(times), statistics.median(peaks)
        medians.append((seconds, peak))
        print(
            f"| {name} | {seconds:.2f} | {peak:.2f} | {groups[0]['correct']}/{groups[0]['total']} |",
            flush=True,
        )
    slower, larger = (full / tenth for tenth, full in zip(*medians[1:], strict=True))
    print(f"\nTen times the data takes {slower:.1f} times as long and {larger:.1f} times the memory.")


if __name__ == "__main__":
    main()
