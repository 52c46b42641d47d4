import pytest

from tests.rig.sshd import Sshd


@pytest.fixture(autouse=True)
def no_askpass(monkeypatch):
    for name in ("SSH_ASKPASS", "SSH_ASKPASS_REQUIRE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def stranger(tmp_path):
    """A server whose key the client has never seen."""
    with Sshd(tmp_path / "stranger", trusted=False) as server:
        yield server
