"""The enrolled dies: list them, change their standing, and pass them to other people as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.dies import changes, history
from fleet.dies.account import Account
from fleet.dies.listing import LISTED, listing
from fleet.dies.register import Register, named, to_row
from fleet.locations import DEFAULT_DATASET
from fleet.store.dataset import Dataset

if TYPE_CHECKING:
    import pandas as pd

Names = str | Sequence[str]


def dies(*, dataset: str | Path = DEFAULT_DATASET) -> "pd.DataFrame":
    """A row for each enrolled die and protocol, with its status and when it was last seen."""
    import pandas as pd

    return pd.DataFrame(listing(Account(Dataset(dataset))), columns=LISTED)


def show_die(name: str, *, dataset: str | Path = DEFAULT_DATASET) -> history.Life:
    """Every host, UUID, verdict and failure of a die, which is named by label, id, UUID or serial."""
    return history.life(Account(Dataset(dataset)), name)


def watch(
    names: Names, on: bool = True, *, reason: str | None = None, dataset: str | Path = DEFAULT_DATASET
) -> list[str]:
    """Put dies on the watch list, or take them off it. Returns their labels."""
    return changes.watch(Dataset(dataset), names, on, reason)


def retire(names: Names, *, reason: str | None = None, dataset: str | Path = DEFAULT_DATASET) -> list[str]:
    """Expect these dies no longer. Their history stays, and so does any watch. Returns their labels."""
    return changes.retire(Dataset(dataset), names, reason)


def rename_die(name: str, label: str, *, dataset: str | Path = DEFAULT_DATASET) -> str:
    """Give a die another label. Returns the one that it had."""
    return changes.rename(Dataset(dataset), name, label)


def distinct(one: str, other: str, *, dataset: str | Path = DEFAULT_DATASET) -> list[str]:
    """Declare that two enrolled dies are two cards, however alike they measure. Returns their labels."""
    return changes.declare_distinct(Dataset(dataset), one, other)


def export_dies(file: str | Path, names: Names = (), *, dataset: str | Path = DEFAULT_DATASET) -> list[str]:
    """Write these dies, or all in service or watched, to a file for someone else. Returns their labels."""
    from fleet.store.enrolment_file import write_enrolments

    enrolled = Register(Dataset(dataset)).required()
    chosen = named(enrolled, names) if names else [die for die in enrolled if die.is_sought]
    write_enrolments(Path(file), [to_row(die, template) for die in chosen for template in die.templates])
    return [die.label for die in chosen]
