import pytest

from tests.rig.faults import FAULTS, SETUPS, survive


@pytest.mark.timeout(900)
def test_no_result_is_lost_or_doubled_under_each_kind_of_fault(tmp_path):
    outcome = survive(
        tmp_path, 1, seed=1, setups=SETUPS[:1], enough=lambda struck: len(struck) == len(FAULTS)
    )
    assert outcome["faults"].keys() == set(FAULTS)
