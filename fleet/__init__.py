"""Tell physically identical GPUs apart across a fleet.

Names load on first use, so that `fleet --help` pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleet.errors import FleetError, HostError, InputError, StoreError

_EXPORTS = {
    "fleet.api.campaigns": ["plan", "run", "resume", "status"],
    "fleet.api.configuration": ["compare", "config_hash"],
    "fleet.api.datasets": ["open_dataset", "compact", "export", "import_published", "query"],
    "fleet.api.hosts": ["doctor", "setup"],
    "fleet.api.replay": ["demo"],
    "fleet.api.reporting": ["report"],
    "fleet.api.scheduling": ["add_schedule", "list_schedules", "remove_schedule", "tick", "serve"],
    "fleet.api.verdicts": ["enroll", "verify", "identify", "census"],
    "fleet.api.calibrations": ["calibrate"],
    "fleet.api.dies": ["dies", "export_dies", "watch"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOME:
            raise AttributeError(f"module 'fleet' has no attribute {name!r}")
        return getattr(import_module(_HOME[name]), name)
else:

    def __getattr__(name: str) -> Any: ...


__all__ = ["FleetError", "HostError", "InputError", "StoreError"]
