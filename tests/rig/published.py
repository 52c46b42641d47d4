"""Made-up documents in the shape of the published study's active files."""

import json
import random


def active_document(chip=1, replicate=0, visit=0, epochs=2, sm_count=84):
    noise = random.Random(f"{chip} {replicate} {visit}")

    def ranks(count):
        die = random.Random(chip)
        return [round(die.uniform(0.4, 0.6) + noise.gauss(0, 0.0002), 6) for _ in range(count)]

    identity = {"uuid": f"GPU-{chip:08x}", "name": "NVIDIA A40", "driver": "570.10", "temp": 31, "clock": 210}
    return {
        "identity": identity | {"clock_max": 1740, "power": 22.5, "cc": "8.6", "sm_count": sm_count},
        "replicate": replicate,
        "epochs": [
            {
                "epoch": epoch,
                "secs": 9.1,
                "temp_pre": 40 + epoch,
                "clock_pre": 1740,
                "power": 99.5,
                "p1": [{"3400000001": 4000, "12": 2000} for _ in range(4)],
                "p2": {
                    "n_sm": sm_count,
                    "sm_mean_rank": ranks(sm_count) + [None] * 4,
                    "block_mean_rank": ranks(4096),
                },
            }
            for epoch in range(epochs)
        ],
    }


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path
