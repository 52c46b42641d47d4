"""The block-ID report: did any block's ID change while it ran?"""

from collections.abc import Iterator, Sequence

from fleet.analysis.study.block_id import Observed, observe_block_ids
from fleet.reports.document import Finding, Note, Report, Section, Table
from fleet.reports.source import Source
from fleet.reports.study.wording import not_run
from fleet.text import counted, listed

TITLE = "Block-ID integrity"
PUBLISHED = (
    "As published, for one GB10 with SETCTAID.X patched in: block 1 read back 0 (RZ) or 7 (R11) in 3 of 3 "
    "processes, but only after a shared-memory load."
)
LIMITS = (
    "In the control, the second read is of blockIdx.y, which is 0, so the observer must report a change. "
    "An intact result speaks for this kernel alone: a hostile host could treat another differently."
)
_PATCHED = {
    "as-published": "SETCTAID.X rewrote the block ID, and only after a shared-memory load, as published",
    "no-effect": "SETCTAID.X changed no block ID",
    "differs": "SETCTAID.X changed block IDs, but not as published",
    "failed": "a patched launch hung or faulted",
}


def build(source: Source) -> Report:
    results = observe_block_ids(source.read("block_ids"))
    if not results:
        return not_run(TITLE, "block-id")
    rows = [
        [
            gpu.gpu_uuid,
            each.trial,
            "yes" if each.shared_load else "no",
            each.launches,
            each.failed,
            f"{each.changed}/{each.blocks}",
            listed(each.read_back),
        ]
        for gpu in sorted(results, key=lambda gpu: gpu.outcome == "intact" and not gpu.patched)
        for each in gpu.trials
    ]
    columns = ["GPU", "Trial", "Shared load", "Launches", "Failed", "IDs changed", "Read back"]
    section = Section("Two reads of the block ID", [Table("", columns, rows), Note(LIMITS), Note(PUBLISHED)])
    return Report(TITLE, {"groups": results}, list(_findings(results)), [section])


def _findings(results: Sequence[Observed]) -> Iterator[Finding]:
    for gpu in results:
        name = f"{gpu.gpu_uuid} on {gpu.host}"
        if gpu.outcome == "rewritten":
            text = f"{name}: block IDs changed or repeated in an unpatched kernel. Do not trust its p3."
            yield Finding("alert", "rewritten", text)
        if gpu.outcome == "blind":
            yield Finding(
                "warning", "not tested", f"{name}: the control failed, so the observer proves nothing."
            )
        if gpu.patched:
            yield Finding("info", "patched", f"{name}: {_PATCHED[gpu.patched]}.")
        if not gpu.gpu_healthy:
            yield Finding(
                "alert", "failed", f"{name}: the GPU failed its check after a patched launch. Reset it."
            )
    if intact := sum(gpu.outcome == "intact" for gpu in results):
        text = f"On {counted(intact, 'GPU')}, no block ID changed unpatched, and the control saw its change."
        yield Finding("info", "intact", text)
