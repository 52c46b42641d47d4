"""Changes to an enrolled die's label and standing. Its templates and its home stay as they are."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fleet.dies.account import LOCK
from fleet.dies.register import Register, named
from fleet.dies.settled import read_settled, store_settled
from fleet.errors import InputError
from fleet.store.dataset import Dataset

Names = str | Sequence[str]
LONGEST_TEXT = 1000


def watch(store: Dataset, names: Names, on: bool, reason: str | None) -> list[str]:
    if reason and not on:
        raise InputError("bad-option", "--reason says why a die is watched.", "Leave it out with --off.")
    changed: dict[str, Any] = {"watch": on, "watched_at": datetime.now(UTC) if on else None}
    return _change(
        store, names, changed | ({"watch_reason": checked_text(reason)} if reason or not on else {})
    )


def retire(store: Dataset, names: Names, reason: str | None) -> list[str]:
    return _change(store, names, {"retired_at": datetime.now(UTC), "retire_reason": checked_text(reason)})


def rename(store: Dataset, name: str, label: str) -> str:
    """Returns the label that it had."""
    if not (label := checked_text(label) or ""):
        raise InputError("bad-option", "A label cannot be empty.")
    return _change(store, name, {"label": label})[0]


def declare_distinct(store: Dataset, one: str, other: str) -> list[str]:
    """Clears a suspect that no live test can reach, on the user's word."""
    dies = named(Register(store).required(), [one, other])
    if len(dies) != 2:
        raise InputError("bad-option", f"{one!r} and {other!r} name the same die.", "Name two.")
    first, second = ((die.place.host, die.gpu_uuid) for die in dies)
    if (word := read_settled(store).get(frozenset({first, second}))) and word.is_one_die:
        hint = "Offer the card under one name only, and retire the other."
        raise InputError("bad-option", f"A live test proved that {one!r} and {other!r} are one die.", hint)
    store_settled(store, dies[0].run_id or "", [(first, second, "distinct", "Declared by the user.")])
    return [die.label for die in dies]


def checked_text(text: str | None) -> str | None:
    if text and len(text) > LONGEST_TEXT:
        raise InputError("too-large", f"A label or a reason may have up to {LONGEST_TEXT:,} characters.")
    return (text or "").strip() or None


def _change(store: Dataset, names: Names, changed: dict[str, Any]) -> list[str]:
    # A mistyped --dataset must not leave a folder behind.
    if not store.storage.exists():
        Register(store).required()
    with store.exclusively(LOCK):
        register = Register(store)
        chosen = named(register.required(), names)
        others = (die for die in register.dies if die not in chosen)
        if any(changed.get("label") in (die.die_id, not die.retired_at and die.label) for die in others):
            raise InputError(
                "label-taken", f"Another die is enrolled as {changed['label']!r}.", "Choose another."
            )
        register.add((replace(die, **changed), die.templates) for die in chosen)
    return [die.label for die in chosen]
