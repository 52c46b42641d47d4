"""Times the real command on a dataset made for the purpose."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def made_elsewhere(write: Callable[..., None], *arguments: object) -> Iterator[str]:
    """A folder that `write` filled in another process, since a child inherits its parent's peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write, Path(folder), *arguments).result()
        yield folder


def timed(repeats: int, *arguments: str, status: int = 0) -> tuple[float, float, str]:
    """The median wall seconds, the peak GiB and the output of a `fleet` command."""
    seconds, peaks = [], []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as output:
            start = time.perf_counter()
            child = subprocess.Popen([sys.executable, "-m", "fleet", *arguments], stdout=output)
            _, ended, usage = os.wait4(child.pid, 0)
            seconds.append(time.perf_counter() - start)
            peaks.append(usage.ru_maxrss / 2**20)
            child.returncode = os.waitstatus_to_exitcode(ended)
            if child.returncode != status:
                sys.exit(f"fleet {arguments[0]} ended with status {child.returncode}.")
            output.seek(0)
            text = output.read()
    return statistics.median(seconds), max(peaks), text
