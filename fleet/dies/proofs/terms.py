"""What a proof is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal

# A host's name and the UUID that the GPU claims there.
Gpu = tuple[str, str]
Pair = tuple[Gpu, Gpu]


@dataclass(frozen=True)
class Settlement:
    """`reason` is a sentence for the user. `run_id` holds the evidence, and is None if nothing was run."""

    first: Gpu
    second: Gpu
    outcome: Literal["duplicate", "distinct", "unsettled"]
    reason: str
    run_id: str | None = None
