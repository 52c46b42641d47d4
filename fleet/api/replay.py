"""The demo: recorded H200s, replayed through Ray, the agent and the store."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fleet.api import campaigns
from fleet.api.reporting import report
from fleet.campaign.cluster import ray_cluster
from fleet.campaign.events import OnEvent
from fleet.errors import HostError
from fleet.locations import SHIPPED
from fleet.records import Host, Plan, Row
from fleet.reports.document import Report
from fleet.store.dataset import Dataset
from fleet.store.schemas import PROVENANCE
from fleet.text import to_json

HOSTS = 2
GPUS_PER_HOST = 4
FIRST_REPLICATES = 3
# For each GPU: the UUID that it claims, and its replicates' rows.
Rack = list[tuple[str, Sequence[list[Row]]]]


@dataclass(frozen=True)
class Demo:
    """`pooled` is of the first campaign. `temporal` and `census` show what was staged before the second."""

    run_ids: list[str]
    pooled: Report
    temporal: Report
    census: Report


def demo(
    *, dataset: str | Path | None = None, html: str | Path | None = None, on_event: OnEvent | None = None
) -> Demo:
    """Two campaigns on recorded dies. With no `dataset`, nothing is kept.

    Before the second, one die is swapped under its old UUID, and another is passed off as two GPUs.
    """
    dies = list(_recorded_dies().items())
    count = HOSTS * GPUS_PER_HOST
    first: Rack = [(uuid, takes[:FIRST_REPLICATES]) for uuid, takes in dies[:count]]
    # No recording is played twice: these are other processes' measurements.
    second: Rack = [(uuid, takes[FIRST_REPLICATES:]) for uuid, takes in dies[:count]]
    second[1] = (second[1][0], dies[count][1])
    second[-1] = ("GPU-not-seen-before", second[0][1][1:])
    with tempfile.TemporaryDirectory(prefix="fleet-demo-") as folder:
        dataset = dataset or Path(folder, "dataset")
        with ray_cluster(None):
            run_ids = [
                _campaign(rack, replicates, Path(folder), dataset, on_event)
                for rack, replicates in ((first, FIRST_REPLICATES), (second, 1))
            ]
        if html:
            report("all", dataset=dataset, run=run_ids, html=html)
        return Demo(
            run_ids,
            report("pooled", dataset=dataset, run=run_ids[0]),
            report("temporal", dataset=dataset, run=run_ids),
            report("census", dataset=dataset, run=run_ids[1]),
        )


def _recorded_dies() -> dict[str, list[list[Row]]]:
    """Each die's replicates under the default protocol, in the order in which they were measured."""
    rows = Dataset(SHIPPED / "h200").arrow("fingerprints", condition="baseline").sort_by("measured_at")
    takes: dict[str, dict[tuple, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows.to_pylist():
        if not row["protocol"].startswith("published"):
            measured = {name: value for name, value in row.items() if name not in PROVENANCE}
            takes[row["gpu_uuid"]][row["run_id"], row["unit_id"]].append(measured)
    return {uuid: list(each.values()) for uuid, each in takes.items()}


def _campaign(
    rack: Rack, replicates: int, folder: Path, dataset: str | Path, on_event: OnEvent | None
) -> str:
    hosts = []
    for number in range(HOSTS):
        gpus = [
            {"uuid": uuid, "model": takes[0][0]["model"], "steps": {"*": takes[:replicates]}}
            for uuid, takes in rack[number * GPUS_PER_HOST :][:GPUS_PER_HOST]
        ]
        recording = folder / f"replay-{number + 1}.json"
        recording.write_text(to_json({"gpus": gpus}))
        hosts.append(Host(recording.stem, via="local", replay=str(recording)))
    job = campaigns.plan("active", replicates=replicates).job
    summary = campaigns.run(Plan(job, tuple(hosts)), dataset=dataset, on_event=on_event)
    for failure in summary.failures:
        raise HostError(failure.code, failure.message, failure.hint)
    return summary.run_id
