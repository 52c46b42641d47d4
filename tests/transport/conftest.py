import pytest

from tests.rig.sshd import Sshd


@pytest.fixture(autouse=True)
def no_askpass(monkeypatch):
    for name in ("SSH_ASKPASS", "SSH_ASKPASS_REQUIRE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["paramiko", "ssh"])
def way(request):
    return request.param


@pytest.fixture
def either(tmp_path, way):
    """A server, reached by each SSH route in turn."""
    with Sshd(tmp_path / "sshd", route=way) as server:
        yield server


@pytest.fixture
def stranger(tmp_path, way):
    """A server whose key the client has never seen."""
    with Sshd(tmp_path / "stranger", trusted=False, route=way) as server:
        yield server
