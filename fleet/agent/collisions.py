"""Workloads in which writes to one element collide, so that the output shows their order."""

from __future__ import annotations

import numpy as np

from .tensors import repeat, rounded, ulp_residuals, upload


class IndexAdd:
    """`index_add_` of fixed values into fixed bins. Its tensors stay where they are for its lifetime."""

    def __init__(self, bins: int, index: np.ndarray, values: np.ndarray) -> None:
        values = values.astype(np.float32)
        # Summed on the CPU: a GPU's float64 sum has an order of its own.
        self.reference = np.bincount(index, values, bins)
        self.index, self.values = upload(index.astype(np.int64)), upload(values)
        self.sums = self.values.new_empty(bins)

    def __call__(self) -> object:
        return self.sums.zero_().index_add_(0, self.index, self.values)

    def signs(self, repeats: int) -> list[dict]:
        outputs, summary = repeat(self, repeats)
        mean = ulp_residuals(outputs, self.reference).mean(dim=0).cpu().numpy()
        return [{**summary, "channel": "sign", "values": np.sign(mean).astype(int).tolist()}]

    def moments(self, repeats: int) -> list[dict]:
        outputs, summary = repeat(self, repeats)
        residuals = ulp_residuals(outputs, self.reference)
        channels = {
            "mean": residuals.mean(dim=0),
            "std": residuals.std(dim=0, unbiased=False),
            "positive": (residuals > 0).double().mean(dim=0),
        }
        return [{**summary, "channel": name, "values": rounded(values)} for name, values in channels.items()]


def sparse(bins: int) -> IndexAdd:
    """Four terms of very different sizes in each bin, so that their order changes the rounding."""
    # RandomState, unlike Generator, gives the same numbers in every NumPy release.
    random = np.random.RandomState(20260831)
    index = random.permutation(np.repeat(np.arange(bins), 4))
    sizes = np.exp2(random.uniform(-30, 30, len(index)))
    return IndexAdd(bins, index, sizes * _signs(random, len(index)))


def dense() -> IndexAdd:
    terms, bins = 1 << 20, 256
    random = np.random.RandomState(1234)
    sizes = random.random_sample(terms) * np.exp2(random.uniform(-20, 20, terms))
    values = sizes * _signs(random, terms)
    return IndexAdd(bins, random.randint(bins, size=terms), values)


def scatter_winners(repeats: int) -> list[dict]:
    """Which of a bin's writers came last, as the mean of the winner's number over the count of writers."""
    writers, bins = 1 << 21, 1024
    index = upload(np.random.RandomState(1234).randint(bins, size=writers).astype(np.int64))
    numbers = upload(np.arange(writers, dtype=np.float32))
    winners = numbers.new_empty(bins)
    outputs, summary = repeat(lambda: winners.fill_(-1).scatter_(0, index, numbers), repeats)
    return [{**summary, "channel": "mean", "values": rounded(outputs.double().mean(dim=0) / writers)}]


def _signs(random: np.random.RandomState, count: int) -> np.ndarray:
    return np.where(random.random_sample(count) > 0.5, 1, -1)
