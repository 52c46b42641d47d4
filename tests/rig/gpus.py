"""Fake GPUs for the agent: the one part of the system that tests do not run for real."""

import json
import sysconfig
from pathlib import Path

import numpy as np

from tests.rig.fake_gpu import silicon

FAKES = Path(__file__).parent / "fake_gpu"


def uuid_of(die):
    return f"GPU-{die:08x}-0000-4000-8000-000000000000"


def fake_gpus(folder, gpus=({"die": 1},), **faults):
    """The environment under which a Python sees these GPUs. Call it again to change them.

    A GPU takes: die, uuid, model, sm_count, lost, hangs, crashes, busy, throttled, slices (MIG UUIDs),
    unreadable (NVML function names), temperature, heating (degrees for each reading), rewrites_block_id.
    Faults: driver, cuda (as 13000), nvml_init_error, cuda_init_error, cuda_reversed, no_cupy, no_nvrtc.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    described = [{"uuid": uuid_of(gpu["die"]), "model": "Fake H200", "sm_count": 16, **gpu} for gpu in gpus]
    (folder / "gpus.tmp").write_text(json.dumps({"gpus": described, **faults}))
    (folder / "gpus.tmp").replace(folder / "gpus.json")
    return {"PYTHONPATH": f"{FAKES}:{sysconfig.get_path('purelib')}", "FAKE_GPUS": str(folder / "gpus.json")}


def replicate_rows(die, rng, model="Fake H200", sm_count=16):
    """One replicate's fingerprint rows, as the agent would send them."""
    common = {
        "model": model,
        "sm_count": sm_count,
        "protocol": "fake",
        "condition": "baseline",
        "driver": "580.0",
        "compiler": "nvrtc 13.0",
        "epoch": 0,
        "gpu_seconds": 0.01,
        "busy": False,
        "throttled": False,
        "mig_slice": False,
    }
    channels = silicon.channels(die, sm_count, rng)
    return [{**common, "channel": name, "values": values.tolist()} for name, values in channels.items()]


def recording(path, dies=(1,), uuids=None, replicates=8):
    """Writes a file for a host's `replay`. Every step and every call gets its own noise."""
    rng = np.random.default_rng([*dies, Path(path).exists(), *Path(path).name.encode()])
    gpus = [
        {
            "uuid": uuid,
            "model": "Fake H200",
            "steps": {
                step: [replicate_rows(die, rng) for _ in range(replicates)]
                for step in [*map(str, range(6)), "*"]
            },
        }
        for die, uuid in zip(dies, uuids or map(uuid_of, dies), strict=True)
    ]
    Path(path).write_text(json.dumps({"gpus": gpus}))
    return str(path)
