"""NVIDIA's management library through ctypes. Each field is read on its own, and is None if unreadable."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from .failure import Failure

_INSUFFICIENT_SIZE = 7
_SM_CLOCK = 1
# Power cap, hardware slowdown, both thermal slowdowns and the power brake.
_THROTTLE_REASONS = 0x04 | 0x08 | 0x20 | 0x40 | 0x80
_INIT_FAULTS = {9: "the NVIDIA driver is not loaded", 18: "the driver and its library differ in version"}


class _Pci(ctypes.Structure):
    _fields_ = (
        ("legacy", ctypes.c_char * 16),
        ("numbers", ctypes.c_uint * 5),
        ("bus_id", ctypes.c_char * 32),
    )


class _Utilisation(ctypes.Structure):
    _fields_ = (("gpu", ctypes.c_uint), ("memory", ctypes.c_uint))


@functools.cache
def _library() -> ctypes.CDLL:
    hint = "Check that nvidia-smi works there; in a container, start it with its GPUs attached."
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        raise Failure("no-gpu", "No NVIDIA driver was found.", hint) from None
    status = library.nvmlInit_v2()
    if status:
        cause = _INIT_FAULTS.get(status, f"error {status}")
        raise Failure("no-gpu", f"NVML did not start: {cause}.", hint)
    return library


def _call(name: str, *arguments: object) -> int:
    function = getattr(_library(), name, None)
    return function(*arguments) if function else -1


def _read(kind: Any, name: str, *arguments: object) -> Any:
    value = kind()
    return None if _call(name, *arguments, ctypes.pointer(value)) else value


def _number(name: str, *arguments: object, kind: Any = ctypes.c_uint) -> int | None:
    value = _read(kind, name, *arguments)
    return None if value is None else value.value


def _text(name: str, *arguments: object) -> str | None:
    buffer = ctypes.create_string_buffer(96)
    if _call(name, *arguments, buffer, len(buffer)):
        return None
    text = buffer.value.decode(errors="replace").strip()
    return None if text in ("", "N/A") or text.startswith("[") else text


def driver() -> str | None:
    return _text("nvmlSystemGetDriverVersion")


def cuda() -> str | None:
    """The newest CUDA that the driver runs, as major.minor."""
    version = _number("nvmlSystemGetCudaDriverVersion")
    return f"{version // 1000}.{version % 1000 // 10}" if version else None


def count() -> int:
    return _number("nvmlDeviceGetCount_v2") or 0


class Device:
    """A GPU or MIG slice. One that NVML cannot open answers None to everything."""

    def __init__(self, opener: str, *key: object) -> None:
        self._handle = _read(ctypes.c_void_p, opener, *key) or ctypes.c_void_p()

    @classmethod
    def at(cls, index: int) -> Device:
        return cls("nvmlDeviceGetHandleByIndex_v2", index)

    @classmethod
    def named(cls, uuid: str) -> Device:
        return cls("nvmlDeviceGetHandleByUUID", uuid.encode())

    def identity(self) -> dict[str, str | None]:
        pci = _read(_Pci, "nvmlDeviceGetPciInfo_v3", self._handle)
        return {
            "uuid": _text("nvmlDeviceGetUUID", self._handle),
            "model": _text("nvmlDeviceGetName", self._handle),
            "pci_id": pci and pci.bus_id.decode(),
            "serial": _text("nvmlDeviceGetSerial", self._handle),
            "vbios": _text("nvmlDeviceGetVbiosVersion", self._handle),
        }

    def slices(self) -> list[Device]:
        """Its MIG slices; none unless MIG is on."""
        most = _number("nvmlDeviceGetMaxMigDeviceCount", self._handle) or 0
        found = [Device("nvmlDeviceGetMigDeviceHandleByIndex", self._handle, index) for index in range(most)]
        return [device for device in found if device._handle]

    def processes(self) -> int | None:
        """How many compute processes it has."""
        number = ctypes.c_uint(0)
        status = _call("nvmlDeviceGetComputeRunningProcesses_v3", self._handle, ctypes.pointer(number), None)
        return number.value if status in (0, _INSUFFICIENT_SIZE) else None

    def utilisation(self) -> int | None:
        rates = _read(_Utilisation, "nvmlDeviceGetUtilizationRates", self._handle)
        return rates and rates.gpu

    def telemetry(self) -> dict[str, Any]:
        milliwatts = _number("nvmlDeviceGetPowerUsage", self._handle)
        reasons = _number("nvmlDeviceGetCurrentClocksThrottleReasons", self._handle, kind=ctypes.c_ulonglong)
        return {
            "temperature_c": _number("nvmlDeviceGetTemperature", self._handle, 0),
            "sm_clock_mhz": _number("nvmlDeviceGetClockInfo", self._handle, _SM_CLOCK),
            "max_sm_clock_mhz": _number("nvmlDeviceGetMaxClockInfo", self._handle, _SM_CLOCK),
            "power_w": None if milliwatts is None else milliwatts / 1000,
            "throttled": None if reasons is None else bool(reasons & _THROTTLE_REASONS),
        }
