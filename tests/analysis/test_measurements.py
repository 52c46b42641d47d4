import numpy as np
import pytest

from fleet.analysis.configuration import Difference, differences
from fleet.analysis.measurements import group_measurements
from tests.rig.dies import frame, visit

NAN = float("nan")


def row(unit, values, **columns):
    return {**visit(1, replicates=1)[0], "unit_id": unit, "values": values, **columns}


def only(rows, **options):
    (group,) = group_measurements(frame(rows), **options)
    return group


def test_epochs_are_averaged_within_a_unit_and_condition():
    rows = [
        row("a", [1, 2]),
        row("a", [3, NAN], epoch=1),
        row("a", [7, 7], condition="stressed"),
        row("a", [9, 9], run_id="run-other"),
    ]
    group = only(rows)
    assert group.under("baseline").vectors.tolist() == [[2, 2], [9, 9]]
    assert group.under("stressed").vectors.tolist() == [[7, 7]]
    assert group.about["gpu_seconds"].tolist() == [2, 1, 1]
    assert len(only([row("a", [1, 2]), row("a", [3, 4], epoch=1)], per_epoch=True)) == 2


@pytest.mark.parametrize(
    "other", [{"model": "B"}, {"sm_count": 7}, {"sm_count": None}, {"protocol": "x"}, {"channel": "y"}]
)
def test_unlike_vectors_are_never_in_one_group(other):
    assert [len(group) for group in group_measurements(frame([row("a", [1]), row("b", [1], **other)]))] == [
        1,
        1,
    ]


def test_histograms_are_shares_on_the_union_of_their_bins():
    second = 1 << 32
    rows = [
        row("a", [3, 1, 5], bins=[10, 11, second + 10]),
        row("a", [4, 5], bins=[11, second + 10], epoch=1),
        row("b", [2, 1, 3], bins=[12, second + 10, second + 11]),
    ]
    assert only(rows).vectors.tolist() == [[3 / 8, 5 / 8, 0, 1, 0], [0, 0, 1, 0.25, 0.75]]


def test_unused_positions_are_dropped_and_spoiled_measurements_counted():
    good = [NAN, *range(20)]
    rows = [
        *(row(name, good) for name in "abcd"),
        row("one gap", [*good[:-1], np.inf]),
        row("many gaps", [NAN] * 10 + good[10:]),
        row("all gaps", [NAN] * 21),
        row("short", good[:5]),
        row("empty", []),
        row("busy", good, busy=True),
        row("busy", good, busy=False, epoch=1),
        row("nameless", good, gpu_uuid=None),
    ]
    group = only(rows)
    assert group.vectors.tolist() == [list(range(19))] * 5
    assert group.positions.tolist() == list(range(1, 20))
    assert group.left_out == {
        "the GPU was busy": 1,
        "no UUID": 1,
        "no values": 1,
        "an unusual number of values": 1,
        "missing values": 2,
    }


def test_the_order_of_rows_does_not_matter():
    rows = visit(1) + visit(2) + visit(1, day=1)
    shuffled = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    for one, other in zip(group_measurements(frame(rows)), group_measurements(frame(shuffled)), strict=True):
        assert (one.vectors == other.vectors).all()


def test_configuration_differences_name_the_leaf():
    before = {"driver": "1", "gpus": [{"vbios": "a"}], "numa": {"nodes": [{"cpus": [0, 1]}]}}
    after = {
        "driver": "1",
        "gpus": np.array([{"vbios": "b"}, {"vbios": "c"}]),
        "numa": {"nodes": [{"cpus": [0]}]},
    }
    assert differences(before, after) == [
        Difference("gpus[0].vbios", "a", "b"),
        Difference("numa.nodes[0].cpus", [0, 1], [0]),
        Difference("gpus[1].vbios", None, "c"),
    ]
    assert differences(after, after) == []
