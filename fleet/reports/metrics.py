"""A check's result in Prometheus' text format. `hostname`, `UUID` and `pci_bus_id` join with DCGM's."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.dies.incidents import KINDS, Incident
from fleet.dies.judgement import Judgement
from fleet.dies.rows import verdict_row
from fleet.files import write_whole

_VERDICTS = ("same", "different", "inconclusive", "new")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
Samples = Sequence[tuple[Mapping[str, str | None], float]]


def write_metrics(
    path: str | Path, check: str, status: int, incidents: Sequence[Incident], judgements: Sequence[Judgement]
) -> None:
    """`check` is the command's or the schedule's name, so that several files can be collected."""
    rows = [verdict_row(each) for judgement in judgements for each in judgement.matches]
    kinds, verdicts = Counter(each.kind for each in incidents), Counter(row["verdict"] for row in rows)
    gpus = [
        (
            {
                "hostname": row["host"],
                "UUID": row["gpu_uuid"],
                "pci_bus_id": row["pci_id"],
                "model": row["model"],
            },
            row,
        )
        for row in rows
    ]
    families: dict[str, tuple[str, Samples]] = {
        "check_status": ("The exit status of the check: 0 if all was measured and right.", [({}, status)]),
        "check_timestamp_seconds": ("When the check ended.", [({}, round(time.time()))]),
        "incidents": ("Incidents of the check, by kind.", [({"kind": kind}, kinds[kind]) for kind in KINDS]),
        "gpus": ("GPUs measured, by verdict.", [({"verdict": each}, verdicts[each]) for each in _VERDICTS]),
        "incident": (
            "1 for each host or GPU that has an incident.",
            [
                ({"kind": e.kind, "hostname": e.host, "UUID": e.gpu_uuid, "die": e.label}, 1)
                for e in incidents
            ],
        ),
        "gpu_verdict": (
            "1 for each GPU's verdict.",
            [(labels | {"die": row.get("label"), "verdict": row["verdict"]}, 1) for labels, row in gpus],
        ),
        "gpu_score": (
            "How far each GPU lies from the die that it was compared with.",
            [(labels, row["score"]) for labels, row in gpus if row.get("score") is not None],
        ),
    }
    lines = []
    for name, (meaning, samples) in families.items():
        series = {_labels({"check": check, **labels}): value for labels, value in samples}
        lines += [f"# HELP fleet_{name} {meaning}", f"# TYPE fleet_{name} gauge"]
        lines += [f"fleet_{name}{{{labels}}} {value}" for labels, value in series.items()]
    write_whole(path, "\n".join(lines) + "\n")


def _labels(labels: Mapping[str, str | None]) -> str:
    def text(value: str) -> str:
        return value.encode(errors="replace").decode().translate(_ESCAPES)

    return ",".join(f'{name}="{text(value)}"' for name, value in labels.items() if value)
