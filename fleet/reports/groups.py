"""Wording shared by the reports that have a result for each model, protocol and channel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from fleet.reports.document import Note
from fleet.text import counted, listed

HEADLINE_CHANNEL = "p3"


def family(result: Any) -> tuple[str, int | None, str]:
    """What the channels of one probe on one kind of GPU have in common."""
    return result.model, result.sm_count, result.protocol


def model_title(result: Any) -> str:
    return result.model if result.sm_count is None else f"{result.model} ({result.sm_count} SMs)"


def family_title(result: Any) -> str:
    return f"{model_title(result)}, {result.protocol}"


def channel_notes(results: Sequence[Any]) -> Iterator[Note]:
    """The reasons, notes and left-out counts of these results, each said once."""
    channels: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        dropped = [
            f"{counted(count, 'measurement')} left out: {why}." for why, count in result.left_out.items()
        ]
        for text in filter(None, [result.reason, *dropped, *result.notes]):
            channels[text][result.channel] = None
    for text, names in channels.items():
        yield Note(f"{listed(list(names), most=12)}: {text}")
