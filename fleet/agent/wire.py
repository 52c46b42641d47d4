"""The frame that carries one record from the agent: marker, checksum and JSON on a line of its own."""

from __future__ import annotations

import json
import zlib

from .failure import Failure

MAX_FRAME_BYTES = 4 << 20


def frame(marker: str, record: dict) -> bytes:
    body = json.dumps(record, separators=(",", ":")).encode()
    if len(body) > MAX_FRAME_BYTES - 1024:
        raise Failure(
            "result-too-large",
            f"One replicate's result is larger than {MAX_FRAME_BYTES >> 20} MiB.",
            "Lower the probe's sizes or epochs, and use more replicates.",
        )
    # The leading newline ends whatever a shell start-up file left unfinished.
    return b"\n%s %08x %s\n" % (marker.encode(), zlib.crc32(body), body)


def unframe(marker: str, line: bytes) -> dict | None:
    """The record on a line, None for a line that is not ours, ValueError for a damaged one."""
    prefix = marker.encode() + b" "
    if not line.startswith(prefix):
        return None
    checksum, _, body = line[len(prefix) :].rstrip(b"\r\n").partition(b" ")
    if checksum != b"%08x" % zlib.crc32(body):
        raise ValueError("its checksum is wrong")
    try:
        record = json.loads(body)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    return record
