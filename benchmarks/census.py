"""Times `fleet census` on a stored run of synthetic GPUs, ten of which are a die seen twice."""

import argparse
import json
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.timing import made_elsewhere, timed
from fleet.store.dataset import Dataset
from tests.rig.templates import synthetic

PLANTED = 10


def write(folder: Path, count: int) -> None:
    gpus = [
        *map(synthetic, range(count - PLANTED)),
        *(synthetic(die, uuid=f"GPU-copy-{die}", take=1) for die in range(PLANTED)),
    ]
    shared = {
        "run_id": "run-1",
        "source": "measured",
        "condition": "baseline",
        "measured_at": datetime.now(UTC),
    }
    rows = [
        {
            **shared,
            **{name: getattr(gpu.kind, name) for name in ("model", "sm_count", "protocol")},
            "host": gpu.host,
            "gpu_uuid": gpu.gpu_uuid,
            "unit_id": gpu.gpu_uuid,
            "channel": channel,
            "values": values[0].tolist(),
        }
        for gpu in gpus
        for channel, values in gpu.channels.items()
    ]
    Dataset(folder).append("fingerprints", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=10_000)
    count = parser.parse_args().gpus
    with made_elsewhere(write, count) as folder:
        seconds, peak, output = timed(3, "census", "--run", "latest", "--json", "--dataset", folder, status=4)
    census = json.loads(output)
    ranks = [
        rank
        for rank, link in enumerate(census["suspects"], 1)
        if link["first"]["gpu_uuid"].replace("copy-", "") == link["second"]["gpu_uuid"].replace("copy-", "")
    ]
    print(f"{count:,} GPUs: {seconds:.1f} s, {peak:.2f} GiB (median of three)")
    print(f"{census['suspect_pairs']:,} suspect pairs; the {PLANTED} planted ones rank {ranks}")


if __name__ == "__main__":
    main()
