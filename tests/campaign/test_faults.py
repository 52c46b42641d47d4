import pytest

from tests.rig.faults import FAULTS, survive


@pytest.mark.timeout(900)
def test_no_result_is_lost_or_doubled_under_each_kind_of_fault(tmp_path):
    assert survive(tmp_path, faults=len(FAULTS), seed=1)["faults"] == dict.fromkeys(FAULTS, 1)
