"""Puts SETCTAID.X, which no compiler emits, into the block-ID observer's placeholder slots."""

from __future__ import annotations

from .failure import Failure

# The low halves of 128-bit instructions. The high half, which schedules it, stays the placeholder's.
PLACEHOLDER = 0x000001D50000795D  # NANOSLEEP 0x1d5
ENCODINGS = {"setctaid-rz": 0x00000000FF05731F, "setctaid-r11": 0x000000000B05731F}
SLOTS = 2  # One in each of the observer's kernels.
INSTRUCTION_BYTES = 16


def patched(cubin: bytes, encoding: str) -> bytes:
    """Takes an encoding by name, so that no other instruction can be written."""
    placeholder = PLACEHOLDER.to_bytes(8, "little")
    slots = [at for at in range(0, len(cubin), INSTRUCTION_BYTES) if cubin.startswith(placeholder, at)]
    if len(slots) != SLOTS or cubin.count(placeholder) != SLOTS:
        raise Failure(
            "patch-failed",
            f"The compiled observer has {len(slots)} placeholder slots, not {SLOTS}, so it was left alone.",
            "Use a CuPy whose NVRTC knows this GPU, or run without `patch`.",
        )
    return cubin.replace(placeholder, ENCODINGS[encoding].to_bytes(8, "little"))
