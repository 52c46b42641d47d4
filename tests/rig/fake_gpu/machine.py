"""The fake machine that the test described, and CUDA's view of it."""

import json
import os
from pathlib import Path


def described():
    return json.loads(Path(os.environ["FAKE_GPUS"]).read_text())


def slices_of(gpu):
    return [{**gpu, "uuid": uuid, "slices": []} for uuid in gpu.get("slices", [])]


def visible():
    machine = described()
    gpus = [part for gpu in machine["gpus"] if not gpu.get("lost") for part in slices_of(gpu) or [gpu]]
    if machine.get("cuda_reversed"):
        gpus.reverse()
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return gpus
    return [
        gpu
        for entry in filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(","))
        for index, gpu in enumerate(gpus)
        if entry == str(index) or gpu["uuid"].startswith(entry)
    ]
