import subprocess

import pytest

from fleet.campaign import probing


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(probing, "RETRY_PAUSES", (0.01, 0.01))


@pytest.fixture(scope="session")
def namespaces():
    if subprocess.run(["unshare", "-rnmpf", "--mount-proc", "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow namespaces")
