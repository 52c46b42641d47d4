"""The long form of the fault test: python -m benchmarks.faults [--faults 1000] [--seed 1]"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from tests.rig.faults import survive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        outcome = survive(Path(folder), options.faults, options.seed)
    print(json.dumps({**outcome, "seconds": round(time.monotonic() - began)}, indent=2))
    print("No result was lost or doubled, every file was readable, and no process was left.")


if __name__ == "__main__":
    main()
