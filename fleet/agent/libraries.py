"""Loads the driver's libraries, also from folders that a login has lost from LD_LIBRARY_PATH."""

from __future__ import annotations

import ctypes
import os

from .boot import system_path
from .failure import Failure

# Container images and GKE's pods, GKE's nodes, WSL and NixOS.
FOLDERS = (
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/home/kubernetes/bin/nvidia/lib64",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
)


def load(name: str) -> ctypes.CDLL | None:
    for folder in ("", *map(system_path, FOLDERS)):
        try:
            library = ctypes.CDLL(os.path.join(folder, name))
        except OSError:
            continue
        if folder:
            # For our children, in which the driver, CuPy and torch load more libraries by name.
            folders = (os.environ.get("LD_LIBRARY_PATH"), folder)
            os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        return library
    return None


def mismatch() -> Failure:
    return Failure(
        "driver-mismatch",
        "The NVIDIA driver's kernel module and its libraries differ in version, as after an upgrade.",
        "Reboot the host, or reload the driver's kernel modules.",
    )
