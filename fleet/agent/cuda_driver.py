"""The GPUs as CUDA numbers them, which is not NVML's order."""

from __future__ import annotations

import ctypes

from .failure import Failure

_SM_COUNT, _MAJOR, _MINOR = 16, 75, 76


def devices(_: object = None) -> list[dict]:
    """Each visible GPU's UUID (without its GPU- or MIG- prefix), SM count and compute capability."""
    hint = "Check nvidia-smi and CUDA_VISIBLE_DEVICES there."
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Failure("cuda-unavailable", "The CUDA driver library was not found.", hint) from None

    def check(status: int) -> None:
        if status:
            raise Failure("cuda-unavailable", f"CUDA did not start (driver error {status}).", hint)

    def number(name: str, *arguments: int) -> int:
        value = ctypes.c_int()
        check(getattr(library, name)(ctypes.pointer(value), *arguments))
        return value.value

    def describe(device: int) -> dict:
        raw = ctypes.create_string_buffer(16)
        check(library.cuDeviceGetUuid_v2(raw, device))
        digits = raw.raw.hex()
        sm_count, major, minor = (
            number("cuDeviceGetAttribute", key, device) for key in (_SM_COUNT, _MAJOR, _MINOR)
        )
        return {
            "uuid": "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:])),
            "sm_count": sm_count,
            "compute_capability": f"{major}.{minor}",
        }

    check(library.cuInit(0))
    return [describe(number("cuDeviceGet", ordinal)) for ordinal in range(number("cuDeviceGetCount"))]
