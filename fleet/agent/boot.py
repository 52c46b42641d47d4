"""Which boot of which container this is."""

from __future__ import annotations

import os


def system_path(path: str) -> str:
    """A path under /proc, /sys or /etc. FLEET_SYSTEM_ROOT moves them, as to a mount of the host's."""
    return os.path.join(os.environ.get("FLEET_SYSTEM_ROOT", "/"), path.lstrip("/"))


def system_text(path: str) -> str:
    """The file's trimmed text, or nothing if it cannot be read."""
    try:
        with open(system_path(path), encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def boot() -> str:
    """The boot id, which a container shares with its host, and the start time of PID 1, which it does not."""
    # The process name may hold spaces and brackets; the start time is the 20th field after it.
    started = system_text("/proc/1/stat").rpartition(")")[2].split()[19:20]
    return system_text("/proc/sys/kernel/random/boot_id") + "/" + "".join(started)
