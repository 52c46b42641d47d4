from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fleet.campaign.options import Options
from fleet.campaign.runs import expand_hosts
from fleet.records import Host

_addresses: list[str | None] = [None]


@contextmanager
def ray_cluster(address: str | None) -> Iterator[None]:
    _addresses.append(address)
    yield


def expand_ray_hosts(hosts: Sequence[Host]) -> tuple[Host, ...]:
    return expand_hosts(hosts, Options(ray_address=_addresses[-1]))
