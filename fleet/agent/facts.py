"""The host's configuration and its hash, field for field as InferenceBench defines them."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from typing import Any

from . import nvml, survey
from .boot import system_path, system_text
from .failure import Failure

UNKNOWN = "unknown"
_GPU_KEYS = ("model", "pci_id", "serial", "vbios")
_SECTIONS = {
    "cpu": ("model", "microcode"),
    "memory": ("channels", "speed_mts", "ecc"),
    "bios": ("version", "resizable_bar", "above_4g"),
}


def config_hash(fields: dict) -> str:
    def pick(section: dict, keys: tuple[str, ...]) -> dict:
        return {key: section[key].strip() if isinstance(section[key], str) else section[key] for key in keys}

    body = {
        **pick(fields, ("dmi_uuid", "numa", "driver", "cuda", "nccl")),
        **{name: pick(fields[name], keys) for name, keys in _SECTIONS.items()},
        "gpus": sorted((pick(gpu, _GPU_KEYS) for gpu in fields["gpus"]), key=lambda gpu: gpu["pci_id"]),
    }
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def collect(boards: list[dict] | None = None) -> dict:
    """The hashed fields, their hash, the names of those that hold a placeholder, and some unhashed facts."""
    unreadable = []

    def read(name: str, value: Any, placeholder: Any = UNKNOWN) -> Any:
        if not value:
            unreadable.append(name)
        return value or placeholder

    try:
        boards, driver, cuda = boards or survey.boards(), nvml.driver(), nvml.cuda()
    except Failure:
        boards, driver, cuda = [], None, None
    gpus = [
        {key: read(f"gpus[{index}].{key}", board[key]) for key in _GPU_KEYS}
        for index, board in enumerate(boards)
        if read(f"gpus[{index}]", board["uuid"], None)
    ]
    cpu = _pairs(system_text("/proc/cpuinfo").partition("\n\n")[0])
    fields = {
        "dmi_uuid": read("dmi_uuid", system_text("/sys/class/dmi/id/product_uuid")),
        "gpus": read("gpus", gpus, []),
        "cpu": {
            "model": read("cpu.model", cpu.get("model name"), os.uname().machine),
            "microcode": read("cpu.microcode", cpu.get("microcode")),
        },
        "memory": read("memory", _memory(), {"channels": 1, "speed_mts": 1, "ecc": False}),
        "bios": {
            "version": read("bios.version", system_text("/sys/class/dmi/id/bios_version")),
            "resizable_bar": False,
            "above_4g": False,
        },
        "numa": read("numa", _numa(), {}),
        "driver": read("driver", driver, ""),
        "cuda": read("cuda", cuda, ""),
        "nccl": os.environ.get("INFERENCEBENCH_NCCL_VERSION", ""),
    }
    return {
        **fields,
        "fingerprint_sha256": config_hash(fields),
        "unreadable": unreadable,
        "machine_id": system_text("/etc/machine-id") or None,
        "hostname": os.uname().nodename,
        "kernel": os.uname().release,
        "python": sys.version.split()[0],
    }


def _pairs(text: str) -> dict[str, str]:
    return {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in text.split("\n"))
    }


def _leading_number(text: str) -> int:
    first = text.partition(" ")[0]
    return int(first) if first.isdigit() else 0


def _memory() -> dict | None:
    if not any(os.access(os.path.join(folder, "dmidecode"), os.X_OK) for folder in os.get_exec_path()):
        return None
    import subprocess

    try:
        table = subprocess.check_output(
            ["dmidecode", "-t", "memory"], stderr=subprocess.DEVNULL, timeout=5, errors="replace"
        )
    except (OSError, subprocess.SubprocessError):
        return None
    fitted = [slot for slot in map(_pairs, table.split("\n\n")) if _leading_number(slot.get("Size", ""))]
    if not fitted:
        return None

    def number(slot: dict[str, str], key: str) -> int:
        return _leading_number(slot.get(key, ""))

    return {
        "channels": len(fitted),
        "speed_mts": max(
            number(slot, "Configured Memory Speed") or number(slot, "Speed") or 1 for slot in fitted
        ),
        "ecc": any(number(slot, "Total Width") > number(slot, "Data Width") > 0 for slot in fitted),
    }


def _numa() -> dict:
    root = "/sys/devices/system/node"
    try:
        names = sorted(
            name for name in os.listdir(system_path(root)) if name[:4] == "node" and name[4:].isdigit()
        )
    except OSError:
        return {}
    nodes = []
    for name in names:
        spans = [span.split("-") for span in system_text(f"{root}/{name}/cpulist").split(",") if span]
        kilobytes = system_text(f"{root}/{name}/meminfo").partition("MemTotal:")[2].strip()
        nodes.append(
            {
                "id": int(name[4:]),
                "cpus": sorted({cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}),
                "memory_mb": _leading_number(kilobytes) // 1024,
            }
        )
    return {"nodes": nodes} if nodes else {}
