from importlib.util import find_spec

import pytest

import fleet
from tests.study.probing import study_gpus

SMALL = {
    "launches": "4",
    "wide_settings": "8",
    "wide_launches": "2",
    "bins": "256",
    "repeats": "2",
    "control_repeats": "0",
    "tf32_repeats": "2",
    "timed_repeats": "2",
    "layers": "1",
    "matrix_size": "64",
    "load_seconds": "0.5",
}


@pytest.mark.skipif(not find_spec("torch"), reason="torch is optional")
@pytest.mark.timeout(900)
def test_what_the_probes_store_is_what_the_reports_read(tmp_path, monkeypatch):
    """The CPU stands in for torch's GPU and is deterministic, so no passive leak may be reported."""
    for name, value in study_gpus(tmp_path, [{"die": 1}, {"die": 2}]).items():
        monkeypatch.setenv(name, value)
    dataset = tmp_path / "data"
    summary = fleet.run("study", replicates=1, options=SMALL, dataset=dataset, use_ray=False)
    assert summary.ok, summary.failures

    def report(kind):
        return fleet.report(kind, dataset=dataset).to_dict()

    assert [gpu["outcome"] for gpu in report("block-id")["groups"]] == ["intact"] * 2
    assert report("forgery")["groups"][0]["settings"] == 10 + 6 + 2 * 2
    assert [each["outcome"] for each in report("passive")["moved_allocations"]] == ["no-leak"]
    assert [each["bit_identical"] for each in report("boundary")["groups"]] == [True] * 4
    defence = report("defence")
    assert [each["outcome"] for each in defence["groups"]] == ["no-leak"]
    assert [each["workload"] for each in defence["costs"]] == ["backward", "forward", "index_add"]
    assert [each["correct"] for each in defence["active"]] == [2, 2]
    # Both fake dies have one map of GPCs.
    assert {each["total"] for each in report("stress")["groups"] if each["channel"] != "gpc"} == {2}
