"""Synthetic dies, and the rows that a campaign on them would store."""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd

from fleet.store.dataset import Dataset

PROTOCOL = "published-4096x128-fma15000-n3000"
START = datetime(2026, 3, 1, 12, tzinfo=UTC)
WIDTHS = {"p2": 32, "p3": 96}


def uuid(die):
    return f"GPU-{die:08x}-0000-4000-8000-000000000000"


def provenance(host, day=0, step=0):
    return {
        "run_id": f"run-{day:03d}",
        "unit_id": f"{host}-{step}",
        "step": step,
        "host": host,
        "groups": [],
        "measured_at": START + timedelta(days=day, minutes=step),
        "source": "measured",
    }


@cache
def unrelated_patterns(width):
    """Orthogonal to a constant and to each other."""
    columns = np.column_stack([np.ones(width), np.random.default_rng(width).normal(size=(width, 31))])
    return np.linalg.qr(columns)[0].T[1:] * np.sqrt(width)


def pattern(die, width):
    """The first dies are plainly unlike. Later ones may resemble each other by chance."""
    first = unrelated_patterns(width)
    return first[die] if die < len(first) else np.random.default_rng([width, die]).normal(size=width)


def visit(die, *, claims=None, day=0, step=0, replicates=4, noise=0.1, widths=WIDTHS, **columns):
    """Fingerprint rows of `die`, which reports the UUID of die `claims`. As on real GPUs, the dies
    differ by a small part of a level or shape that all share."""
    slot = die if claims is None else claims
    random = np.random.default_rng([die, slot, day, step])
    common = {
        **provenance(columns.get("host", f"host{slot}"), day, step),
        "boot": f"boot/{step}",
        "gpu_uuid": uuid(slot),
        "model": "NVIDIA Test",
        "sm_count": widths.get("p2", 32),
        "driver": "580.1",
        "protocol": PROTOCOL,
        "condition": "restarted" if step else "baseline",
        "epoch": 0,
        "gpu_seconds": 1.0,
    }
    rows = []
    for channel, width in widths.items():
        shared = np.full(width, 0.5) if channel == "p2" else np.linspace(0.1, 0.9, width)
        own = pattern(die, width)
        for replicate in range(replicates):
            values = shared + 0.002 * (own + noise * random.normal(size=width))
            unit = {"unit_id": f"{common['unit_id']}-{slot}-{replicate}", "replicate": replicate}
            rows.append({**common, **unit, "channel": channel, "values": values.tolist(), **columns})
    return rows


def visits(dies, **options):
    return [row for die in dies for row in visit(die, **options)]


def restart(host, outcome="container-restarted", day=0, step=1):
    return {**provenance(host, day, step), "outcome": outcome}


def configuration(host, day=0, **fields):
    fields = {
        "dmi_uuid": f"dmi-{host}",
        "machine_id": f"machine-{host}",
        "driver": "580.1",
        "gpus": [{"model": "NVIDIA Test", "pci_id": "0", "serial": "1", "vbios": "96.00"}],
        "numa": '{"nodes":[{"id":0,"cpus":[0,1],"memory_mb":1024}]}',
        **fields,
    }
    return {**provenance(host, day), "fingerprint_sha256": str(fields), **fields}


def failure(host, code="unreachable", message="No route.", day=0, step=0, **columns):
    return {
        **provenance(host, day, step),
        "status": "failed",
        "error_code": code,
        "message": message,
        **columns,
    }


def frame(rows):
    return pd.DataFrame(rows).assign(values=lambda rows: [np.float32(each) for each in rows["values"]])


def store(folder, fingerprints=(), **tables):
    for table, rows in {"fingerprints": fingerprints, **tables}.items():
        Dataset(folder).append(table, list(rows))
    return folder
