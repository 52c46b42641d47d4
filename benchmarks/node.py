"""Times whole commands on this machine's own GPU: the first ever, and later ones.

    python benchmarks/node.py [--released FOLDER]

FOLDER is a checkout of fleet 0.1, which launches its kernels through CuPy. Run this on a machine that has
not used its GPU since it started, or the first command is not a first.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
# What the driver alone costs a fresh process.
BARE_CONTEXT = """
import ctypes, os
cuda = ctypes.CDLL("libcuda.so.1")
os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
os._exit(0)
"""
# One fingerprint of the published protocol, without the controller's work of planning and storing it.
PUBLISHED = """
from fleet.records import Host, ProbeStep
from fleet.transport import bundle, local, messages, session
probe = bundle.builtin_probes()["active"]
request = messages.Request(ProbeStep(probe, 1, probe.options | {"protocol": "published"}))
*_, last = session.Session(local.LocalChannel(), Host("here", via="local")).run(request)
assert isinstance(last, messages.Result), last
"""


def seconds(checkout: Path, home: str, *arguments: object) -> float:
    # Until the driver has stopped showing the last command's load.
    time.sleep(0.2)
    env = {**os.environ, "HOME": home, "XDG_STATE_HOME": home, "FLEET_DATASET": f"{home}/data"}
    began = time.perf_counter()
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=checkout, env=env, capture_output=True
    )
    if finished.returncode:
        sys.exit(f"{arguments}: {(finished.stdout + finished.stderr).decode()}")
    return round(time.perf_counter() - began, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--released", type=Path)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    def report(name: str, count: int, checkout: Path, home: str, *arguments: object) -> None:
        times = [seconds(checkout, home, *arguments) for _ in range(count)]
        print(json.dumps({"command": name, "median": statistics.median(times), "seconds": times}), flush=True)

    with tempfile.TemporaryDirectory() as home:
        report("first enroll", 1, ROOT, home, "-m", "fleet", "enroll")
        report("first verify", 1, ROOT, home, "-m", "fleet", "verify")
        report("later verify", options.repeats, ROOT, home, "-m", "fleet", "verify")
        report("a bare CUDA context", 3, ROOT, home, "-c", BARE_CONTEXT)
    if options.released:
        with tempfile.TemporaryDirectory() as home:
            report("0.1, first published fingerprint", 1, options.released, home, "-c", PUBLISHED)
            report("0.1, later published fingerprint", 2, options.released, home, "-c", PUBLISHED)
            report("0.1, later enroll", 1, options.released, home, "-m", "fleet", "enroll")
            report("0.1, later verify", 3, options.released, home, "-m", "fleet", "verify")


if __name__ == "__main__":
    main()
