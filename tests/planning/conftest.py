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
def refusal(load):
    def refusal(*arguments, **options):
        with pytest.raises(InputError) as caught:
            load(*arguments, **options)
        return caught.value

    return refusal
