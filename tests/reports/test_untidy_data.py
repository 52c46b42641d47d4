"""Whatever nodes have put into a dataset, every report comes out."""

import json
import random

import pytest

import fleet
from tests.rig.dies import configuration, failure, restart, store, visit

NAN, INF = float("nan"), float("inf")
FAULTS = {
    "values": [
        None,
        [],
        [1.0],
        [NAN] * 32,
        [INF] * 32,
        [0.0] * 32,
        [3e38, -3e38] * 16,
        [NAN] * 2 + [0.5] * 30,
    ],
    "bins": [[], [1], list(range(32)), [-1] * 32],
    "gpu_uuid": [None, ""],
    "sm_count": [None, 0],
    "model": ["Other"],
    "protocol": [None, "other"],
    "channel": [None, "other"],
    "condition": [None, "stressed", "restarted", "other"],
    "driver": [None, "other"],
    "boot": [None],
    "epoch": [None, 1],
    "gpu_seconds": [None, NAN, INF],
    "busy": [True],
    "throttled": [True],
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(12))
def test_faulty_rows_never_cost_a_report(tmp_path, seed):
    chance = random.Random(seed)
    rows = []
    for die in range(3):
        for day, step in [(0, 0), (0, 2), (1, 0)]:
            faults = [{name: chance.choice(FAULTS[name])} for name in chance.choices(list(FAULTS), k=2)]
            everywhere = faults[0] if chance.random() < 0.5 else {}
            taken = visit(die, day=day, step=step, replicates=chance.randint(1, 3), widths={"p2": 32})
            rows += [row | everywhere | (faults[1] if chance.random() < 0.3 else {}) for row in taken]
    hosts = [configuration("host0", gpus=None, numa=None), configuration("host0", 1, numa="not JSON")]
    store(
        tmp_path / "data", rows, reboots=[restart("host0")], hosts=hosts, units=[failure("dead", None, None)]
    )
    page = tmp_path / "page.html" if seed % 3 == 0 else None
    report = fleet.report("all", dataset=tmp_path / "data", html=page).to_dict()
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    for group in report["pooled"]["groups"] + report["temporal"]["groups"]:
        assert group["reason"] or 0 <= group["correct"] <= group["total"]
