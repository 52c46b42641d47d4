"""How two sets of measurements are compared. Nothing but channel values enters here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Channels = Mapping[str, np.ndarray]
# Changes whenever a verdict on the same measurements could.
VERSION = "2a"
# Protocols that measure a channel of one name in exactly the same way.
TUNED = ("tuned-1", "tuned-2")


@dataclass(frozen=True)
class Part:
    """One distance, on one channel. A measurement's own mean is removed first: it follows the voltage."""

    channel: str
    # Also remove the amplitude, which shrinks as the die warms.
    shape_only: bool = False
    # The largest difference, not the root mean square: one fused-off TPC moves only two SMs.
    peak: bool = False

    def features(self, channels: Channels) -> np.ndarray:
        """A row for each measurement."""
        values = channels[self.channel].astype(np.float64)
        centred = values - values.mean(axis=1, keepdims=True)
        amplitude = centred.std(axis=1, keepdims=True)
        return centred / np.where(amplitude > 0, amplitude, 1) if self.shape_only else centred

    def size(self, difference: np.ndarray) -> np.ndarray:
        return np.abs(difference).max(axis=-1) if self.peak else np.sqrt(np.square(difference).mean(axis=-1))


@dataclass(frozen=True)
class Matcher:
    name: str
    parts: tuple[Part, ...]
    # With no calibration, a die's spread counts as at least this share of its pattern: a few processes in
    # a row can agree far better than the die does when warm.
    least_spread: float = 0.0

    @property
    def channels(self) -> set[str]:
        return {part.channel for part in self.parts}

    def centres(self, many: Sequence[Channels]) -> list[np.ndarray]:
        """For each part, a row for each set of measurements: their mean."""
        return [np.array([part.features(each).mean(axis=0) for each in many]) for part in self.parts]

    def apart(self, left: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> np.ndarray:
        """Each part's distance, on the last axis, between centres that broadcast against each other."""
        return np.stack(
            [part.size(a - b) for part, a, b in zip(self.parts, left, right, strict=True)], axis=-1
        )


def score(apart: np.ndarray, scales: Sequence[float] | np.ndarray) -> np.ndarray:
    """The largest part, in units of a die's usual distance from itself. Dies must agree in every part."""
    return (apart / np.asarray(scales)).max(axis=-1)


FUSED = Matcher(
    "fused", (Part("latency", peak=True), Part("sag"), Part("sag", shape_only=True)), least_spread=0.05
)
PER_SM = Matcher("per-sm", (Part("p2"),))
NUMERICAL = Matcher(
    "numerical", (Part("latency-tickets", peak=True), Part("sag-tickets", shape_only=True), Part("p3"))
)
# Best first. Verdicts use the first that a protocol's channels allow; reports show the rest as well.
FOR_VERDICTS = (FUSED, PER_SM)
VERDICT_CHANNELS = sorted({channel for matcher in FOR_VERDICTS for channel in matcher.channels})


def family(protocol: str) -> str:
    """Protocols of one family can be compared on the channels that they share."""
    return TUNED[0] if protocol in TUNED else protocol


def matcher_for(channels: Collection[str]) -> Matcher | None:
    return next((matcher for matcher in FOR_VERDICTS if matcher.channels <= set(channels)), None)
