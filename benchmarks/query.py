"""Time and peak memory of `fleet query` for one die, the whole command, on synthetic dies.

python benchmarks/query.py [--fingerprints 100000] [--repeats 5]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from analysis import EACH_DIE, VALUES, write

READ_ALL = "import sys, fleet; print('(%d rows)' % len(fleet.open_dataset(sys.argv[1]).read('fingerprints')))"


def measure(arguments: list[str], rows: int) -> tuple[float, float]:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, *arguments], stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if child.returncode or f"({rows} rows)" not in output.read():
            sys.exit(f"{arguments} did not give {rows} rows.")
        return seconds, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fingerprints", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores, median of {arguments.repeats}\n")
    print("| Fingerprints | Task | Seconds | Peak GiB |\n|---|---|---|---|")
    for size in (arguments.fingerprints // 10, arguments.fingerprints):
        dies = size // EACH_DIE
        with tempfile.TemporaryDirectory() as folder:
            # A child inherits its parent's peak memory, so the data is made elsewhere.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write, Path(folder), [EACH_DIE] * dies, {"p3": VALUES}, 1).result()
            one_die = f"SELECT * FROM fingerprints WHERE gpu_uuid = 'GPU-{dies // 2:08x}'"
            tasks = {
                "query for one die": (["-m", "fleet", "query", one_die, "--dataset", folder], EACH_DIE),
                "all rows as a DataFrame": (["-c", READ_ALL, folder], dies * EACH_DIE),
            }
            for name, task in tasks.items():
                runs = [measure(*task) for _ in range(arguments.repeats)]
                seconds, peak = map(statistics.median, zip(*runs, strict=True))
                print(f"| {size:,} | {name} | {seconds:.2f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()
