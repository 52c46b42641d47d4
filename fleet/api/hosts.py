"""Checking hosts, and making them ready to probe."""

from collections.abc import Sequence
from pathlib import Path

from fleet.campaign.options import Options
from fleet.hosts import doctor as examining
from fleet.hosts import setup as equipping
from fleet.hosts.doctor import Checkup
from fleet.hosts.setup import Installation
from fleet.planning.hosts import select_hosts
from fleet.transport.connect import ConfirmKeys


def doctor(
    hosts: Sequence[str] = (),
    *,
    inventory: str | Path | None = None,
    limit: str | None = None,
    ssh_config: str | Path | None = None,
    accept_new: bool = False,
    ray_address: str | None = None,
    strict: bool = False,
    confirm_keys: ConfirmKeys | None = None,
) -> list[Checkup]:
    """Check each host, changing nothing. With `strict`, an unreadable configuration field is a problem."""
    chosen = select_hosts(hosts, Path(inventory) if inventory else None, limit)
    return examining.doctor(chosen, Options(ssh_config, accept_new, ray_address), strict, confirm_keys)


def setup(
    hosts: Sequence[str] = (),
    *,
    inventory: str | Path | None = None,
    limit: str | None = None,
    ssh_config: str | Path | None = None,
    accept_new: bool = False,
    ray_address: str | None = None,
    dry_run: bool = False,
    confirm_keys: ConfirmKeys | None = None,
) -> list[Installation]:
    """Give each host that has no working CuPy a private environment with the one that fits its driver."""
    chosen = select_hosts(hosts, Path(inventory) if inventory else None, limit)
    return equipping.setup(chosen, Options(ssh_config, accept_new, ray_address), dry_run, confirm_keys)
