import pytest

from fleet.errors import InputError
from fleet.planning.hosts import select_hosts


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def load(save):
    """The hosts of an inventory's text, by name."""

    def load(text, name="inventory", limit=None):
        return {host.name: host for host in select_hosts([], save(name, text), limit)}

    return load


@pytest.fixture
def reached(load):
    """The hosts of an inventory's text, as `name=user@address:port`. What is not set is left out."""

    def spelled(host):
        address = host.address or host.name
        endpoint = f"{host.user}@" * bool(host.user) + address + f":{host.port}" * bool(host.port)
        return endpoint if host.name in (address, f"{address}:{host.port}") else f"{host.name}={endpoint}"

    return lambda *arguments, **options: " ".join(map(spelled, load(*arguments, **options).values()))


@pytest.fixture
def refusal(load):
    def refusal(*arguments, **options):
        with pytest.raises(InputError) as caught:
            load(*arguments, **options)
        return caught.value

    return refusal
