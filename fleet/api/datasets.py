"""Opening, querying, importing into, exporting and compacting datasets."""

from pathlib import Path

from fleet.locations import DEFAULT_DATASET
from fleet.store.dataset import Dataset


def open_dataset(dataset: str | Path = DEFAULT_DATASET) -> Dataset:
    """The dataset in a folder or at a URI."""
    return Dataset(dataset)
