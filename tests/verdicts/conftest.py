import pytest

import fleet
from fleet.analysis.verdicts.templates import templates
from tests.rig.command import ROOT


@pytest.fixture(scope="session")
def h200_rows():
    return fleet.open_dataset(ROOT / "datasets/h200").read("fingerprints")


@pytest.fixture(scope="session")
def h200s(h200_rows):
    """Each real die's first sitting under the default protocol: five cold measurements, then a warm one."""
    first = {}
    for template in templates(h200_rows[h200_rows.protocol == "tuned-1"]):
        first.setdefault(template.gpu_uuid, template)
    return list(first.values())
