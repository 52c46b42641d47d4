"""The kinds of report. A kind is a module of this package with `build(source: Source) -> Report`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    """`table` holds the kind's measurements: it decides whether a report is of real or replayed rows."""

    module: str
    table: str = "fingerprints"


# `fleet report all` shows them in this order.
KINDS = {
    "audit": Kind("audit"),
    "pooled": Kind("pooled"),
    "verification": Kind("verification"),
    "census": Kind("census"),
    "temporal": Kind("temporal"),
    "cross-model": Kind("cross_model"),
    "stress": Kind("study.stress"),
    "forgery": Kind("study.forgery", "forgery"),
    "passive": Kind("study.passive", "passive"),
    "boundary": Kind("study.boundary", "boundary"),
    "defence": Kind("study.defence", "defence"),
    "block-id": Kind("study.block_id", "block_ids"),
    "failures": Kind("failures", "units"),
}
