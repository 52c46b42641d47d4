"""How all the dies stand."""

from collections.abc import Iterator, Sequence

from fleet.dies.account import Account
from fleet.dies.die import Die
from fleet.dies.incidents import KINDS
from fleet.dies.standing import COLUMNS, Standing
from fleet.records import Row

_OF_DIE = ("gpu_uuid", "serial", "pci_id", "measured_at", "watch_reason", "retired_at", "retire_reason")
LISTED = [
    "label",
    "die_id",
    "status",
    "watch",
    "model",
    "protocol",
    "host",
    "last_seen",
    "last_host",
    *_OF_DIE,
]


def listing(account: Account) -> list[Row]:
    """A row for each enrolled die and protocol."""
    if not (dies := account.register.dies):
        return []
    standing = Standing(account, account.record(account.checked_runs(), COLUMNS))
    return [row | {"protocol": name} for die, row in standings(dies, standing) for name in die.protocols]


def standings(dies: Sequence[Die], standing: Standing) -> Iterator[tuple[Die, Row]]:
    open_ = sorted(
        (each.incident for each in standing.matters if each.open), key=lambda e: -list(KINDS).index(e.kind)
    )
    states = {each.die_id: each.kind for each in open_}
    for die in dies:
        seen = standing.found.get(die.die_id) or {"measured_at": die.measured_at, "host": die.place.host}
        state = states.get(die.die_id) or (standing.failure_of(die) and "unchecked")
        status = "watched" if die.watch else "retired" if die.retired_at else state or "ok"
        row = {name: getattr(die, name) for name in ("label", "die_id", "watch", "model", *_OF_DIE)}
        yield (
            die,
            row
            | {
                "status": status,
                "host": die.place.host,
                "last_seen": seen["measured_at"],
                "last_host": seen["host"],
            },
        )
