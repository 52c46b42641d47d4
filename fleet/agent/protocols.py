"""The launch sequences of the active probe. Importing this needs no GPU."""

from __future__ import annotations

from typing import NamedTuple, Union

from .bursts import Bursts
from .laps import Laps
from .race import Race
from .sums import Sums

Settings = Union[Laps, Bursts, Race, Sums]


class Part(NamedTuple):
    """Launches of a kernel in `kernels/FILE.cu`. Verdicts take the channels `judged`, not the `others`."""

    file: str
    settings: Settings
    judged: tuple[str, ...]
    others: tuple[str, ...] = ()

    def channels(self, verdict: bool) -> tuple[str, ...]:
        return self.judged if verdict else self.judged + self.others


class Protocol(NamedTuple):
    """`digest` covers the parts and their compiled kernels, and a test holds them to it.

    Enrolled dies depend on both: whatever changes a channel's values needs a new name for that channel.
    """

    name: str
    digest: str
    parts: tuple[Part, ...]
    # Whether the card is first brought to its top clock.
    warms_up: bool

    def channels(self, verdict: bool = False) -> tuple[str, ...]:
        return tuple(channel for part in self.parts for channel in part.channels(verdict))


LATENCY = Laps("latency", threads=1, launches=2, before=32, counted=256, after=48)
SAG = Laps("sag", threads=512, launches=128, before=10, counted=64, after=10)
BURST = Bursts(threads=512, bursts=48, period=131072, skipped=8192, length=32768)

# All but the bursts are as in tuned-1.
TUNED = Protocol(
    "tuned-2",
    "c05ea7b0b9824505",
    (
        Part("laps", LATENCY, ("latency",), ("latency-tickets",)),
        Part("laps", SAG, ("sag",), ("sag-tickets",)),
        Part("bursts", BURST, ("gpc", "burst")),
        Part("sum", Sums(launches=64, batched=True), (), ("p1",)),
        Part("race", Race(launches=32, batched=True), (), ("p2", "p3")),
    ),
    warms_up=True,
)

PUBLISHED = Protocol(
    "published-4096x128-fma15000-n3000",
    "4c2ec80787443531",
    (
        Part("sum", Sums(launches=6000, batched=False), (), ("p1",)),
        Part("race", Race(), ("p2",), ("p3",)),
    ),
    warms_up=False,
)

# By the value of the option `protocol`.
CHOICES = {"tuned": (TUNED,), "published": (PUBLISHED,), "both": (TUNED, PUBLISHED)}
