"""Each table's one explicit schema. Partition columns are listed here but live in the path."""

from dataclasses import dataclass

import pyarrow as pa

FORMAT_VERSION = 1
VERSION_KEY = b"fleet.format_version"

TIME = pa.timestamp("us", tz="UTC")
VECTOR = pa.list_(pa.float32())


@dataclass(frozen=True)
class Table:
    schema: pa.Schema
    partitions: tuple[str, ...]


def _table(partitions: tuple[str, ...], **columns: pa.DataType) -> Table:
    metadata = {VERSION_KEY: str(FORMAT_VERSION).encode()}
    return Table(pa.schema(list(columns.items()), metadata=metadata), partitions)


# The controller fills these in; a node has no say in them.
PROVENANCE = {
    "run_id": pa.string(),
    "unit_id": pa.string(),
    "step": pa.int32(),
    "host": pa.string(),
    "groups": pa.list_(pa.string()),
    "measured_at": TIME,
    "source": pa.string(),
}

_GPU = {
    "boot": pa.string(),
    "config_sha256": pa.string(),
    "gpu_uuid": pa.string(),
    "serial": pa.string(),
    "pci_id": pa.string(),
    "mig_slice": pa.bool_(),
    "mig_parent": pa.string(),
    "model": pa.string(),
    "sm_count": pa.int32(),
    "compute_capability": pa.string(),
    "driver": pa.string(),
    "compiler": pa.string(),
    "runtime": pa.string(),
    "protocol": pa.string(),
    "condition": pa.string(),
    "replicate": pa.int32(),
    "allocation_shift": pa.int64(),
    "gpu_seconds": pa.float64(),
    "busy": pa.bool_(),
    "throttled": pa.bool_(),
    # Other work took turns with the measurement, though the driver showed none.
    "disturbed": pa.bool_(),
    # "mps" or "vgpu", where the GPU is shared out in a way that its process list does not show.
    "sharing": pa.string(),
    "temperature_c": pa.float32(),
    "sm_clock_mhz": pa.float32(),
    "max_sm_clock_mhz": pa.float32(),
    "power_w": pa.float32(),
}


_ENROLLED = ("gpu_uuid", "boot", "model", "sm_count", "protocol", "driver", "compiler", "sm_clock_mhz")
_RATE = pa.struct(dict.fromkeys(("value", "low", "high"), pa.float64()))


def _measurements(**columns: pa.DataType) -> Table:
    return _table(("model", "run_id"), **PROVENANCE, **_GPU, **columns)


# A torch workload's repeated output: `values` is one statistic of it, which `channel` names.
_OUTPUT = {
    "workload": pa.string(),
    "deterministic": pa.bool_(),
    "repeats": pa.int32(),
    "output_sha256": pa.string(),
    "nondeterministic_share": pa.float64(),
    "distinct_median": pa.float32(),
    "distinct_max": pa.int32(),
    "seconds_per_repeat": pa.float64(),
    "epoch": pa.int32(),
    "channel": pa.string(),
    "values": VECTOR,
}

TABLES: dict[str, Table] = {
    "units": _table(
        ("run_id",),
        **PROVENANCE,
        job=pa.string(),
        probe=pa.string(),
        gpu_uuid=pa.string(),
        replicate=pa.int32(),
        attempt=pa.int32(),
        status=pa.string(),
        error_code=pa.string(),
        message=pa.string(),
        hint=pa.string(),
        diagnostics=pa.string(),
        python=pa.string(),
    ),
    "hosts": _table(
        ("run_id",),
        **PROVENANCE,
        boot=pa.string(),
        fingerprint_sha256=pa.string(),
        dmi_uuid=pa.string(),
        gpus=pa.list_(pa.struct([(key, pa.string()) for key in ("model", "pci_id", "serial", "vbios")])),
        cpu=pa.struct([("model", pa.string()), ("microcode", pa.string())]),
        memory=pa.struct([("channels", pa.int32()), ("speed_mts", pa.int32()), ("ecc", pa.bool_())]),
        bios=pa.struct([("version", pa.string()), ("resizable_bar", pa.bool_()), ("above_4g", pa.bool_())]),
        numa=pa.string(),
        driver=pa.string(),
        cuda=pa.string(),
        nccl=pa.string(),
        unreadable=pa.list_(pa.string()),
        machine_id=pa.string(),
        hostname=pa.string(),
        kernel=pa.string(),
        python=pa.string(),
    ),
    "reboots": _table(
        ("run_id",),
        **PROVENANCE,
        outcome=pa.string(),
        boot_before=pa.string(),
        boot_after=pa.string(),
        host_key_before=pa.string(),
        host_key_after=pa.string(),
        address_before=pa.string(),
        address_after=pa.string(),
        seconds=pa.float64(),
    ),
    "fingerprints": _measurements(
        epoch=pa.int32(),
        channel=pa.string(),
        values=VECTOR,
        # P1 only, one for each value: (input << 32) | the sum's float32 bit pattern.
        bins=pa.list_(pa.int64()),
        load_seconds=pa.float32(),
        load_peak_temperature_c=pa.float32(),
        load_sm_clock_mhz=pa.float32(),
        load_power_w=pa.float32(),
        load_hit_limit=pa.bool_(),
    ),
    "forgery": _measurements(
        sweep=pa.string(),
        blocks=pa.int32(),
        threads=pa.int32(),
        chain=pa.int32(),
        delay=pa.int32(),
        shared_bytes=pa.int32(),
        counter_offset=pa.int32(),
        launches=pa.int32(),
        values=VECTOR,
    ),
    "passive": _measurements(**_OUTPUT),
    "boundary": _measurements(**_OUTPUT),
    "defence": _measurements(**_OUTPUT),
    "block_ids": _measurements(
        trial=pa.string(),
        shared_load=pa.bool_(),
        # One entry for each block: its first read, its second, and what R11 held between them.
        before=pa.list_(pa.int64()),
        after=pa.list_(pa.int64()),
        r11=pa.list_(pa.int64()),
        error=pa.string(),
        gpu_healthy=pa.bool_(),
    ),
    # Rows are only added: the latest for a die and protocol holds.
    "enrolments": _table(
        ("run_id",),
        **PROVENANCE,
        die_id=pa.string(),
        label=pa.string(),
        watch=pa.bool_(),
        enrolled_at=TIME,
        **{name: _GPU[name] for name in _ENROLLED},
        template=pa.list_(pa.struct([("channel", pa.string()), ("measurements", pa.list_(VECTOR))])),
    ),
    "calibrations": _table(
        ("run_id",),
        **PROVENANCE,
        **{name: _GPU[name] for name in ("model", "sm_count", "protocol")},
        matcher=pa.string(),
        thresholds=pa.struct(
            {"scales": pa.list_(pa.float64()), "same": pa.float64(), "different": pa.float64()}
        ),
        fitted_on=pa.list_(pa.string()),
        evidence=pa.struct(
            {
                "dies": pa.int32(),
                **dict.fromkeys(("false_match", "false_non_match", "inconclusive"), _RATE),
                "single_boot": pa.bool_(),
                "drivers": pa.list_(pa.string()),
            }
        ),
    ),
    # A user's own probe: `data` is the row that it returned, as JSON.
    "custom": _measurements(probe=pa.string(), data=pa.string()),
}
