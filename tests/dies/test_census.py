from dataclasses import replace

import pytest

from fleet.analysis.verdicts.census import MOST_SUSPECTS, take_census
from fleet.analysis.verdicts.shipped import SHIPPED
from tests.rig.racks import recorded
from tests.rig.templates import H200, synthetic

EIGHT = [synthetic(die) for die in range(8)]


def census(seen):
    return take_census(seen, SHIPPED)


def test_eight_real_dies_are_eight():
    found = census([each.only([0]) for each in list(recorded().values())[:8]])
    assert (found.gpus, found.dies, found.fewest_dies) == (8, 8, 8)
    assert not (found.duplicates or found.shared_uuids or found.suspects or found.unjudged)


def test_one_die_under_two_uuids():
    found = census([*EIGHT[:7], synthetic(2, uuid="GPU-new", take=1)])
    assert (found.gpus, found.dies) == (8, 7)
    assert [{gpu.gpu_uuid for gpu in each.gpus} for each in found.duplicates] == [{"GPU-2", "GPU-new"}]


def test_one_die_on_two_hosts_is_a_duplicate_in_one_run_and_a_move_in_two():
    elsewhere = synthetic(2, take=1, host="other")
    assert not census([*EIGHT, elsewhere]).duplicates
    assert len(census([*EIGHT, replace(elsewhere, run_id="run-0")]).duplicates) == 1


@pytest.mark.parametrize("kind", [H200, H200._replace(model="NVIDIA H100")])
def test_one_uuid_with_two_dies(kind):
    found = census([*EIGHT, synthetic(25, uuid="GPU-2", kind=kind)])
    assert found.dies == 9
    assert [[gpu.host for gpu in each] for each in found.shared_uuids] == [["host0", "host3"]]


@pytest.mark.parametrize(
    "change",
    [{"impairment": "is a MIG slice"}, {"sm_clock_mhz": 1200.0}, {"kind": H200._replace(protocol="old")}],
)
def test_a_gpu_that_cannot_be_compared_is_not_counted_as_sure(change):
    found = census([*EIGHT, replace(synthetic(20), **change)])
    assert (found.fewest_dies, found.dies) == (8, 9)
    assert [each.gpu.gpu_uuid for each in found.unjudged] == ["GPU-20"]


def test_a_large_census_ranks_suspects_and_says_how_many_false_links_to_expect():
    found = census([*map(synthetic, range(600)), synthetic(417, uuid="GPU-new", take=1)])
    (population,) = found.populations
    assert not population.vouched
    assert not found.duplicates
    assert population.comparisons == 601 * 600 // 2
    # No false match was seen, so the estimate is half of one among the pairs that were tested.
    tested = population.evidence.dies * (population.evidence.dies - 1) / 2
    assert population.expected_false_links == pytest.approx(population.comparisons / 2 / tested, rel=0.01)
    assert population.expected_false_links < population.most_false_links
    assert {found.suspects[0].first.gpu_uuid, found.suspects[0].second.gpu_uuid} == {"GPU-417", "GPU-new"}
    assert [link.score for link in found.suspects] == sorted(link.score for link in found.suspects)
    assert found.fewest_dies < found.dies == 601


def test_one_answer_replayed_everywhere_is_bounded():
    found = census([replace(EIGHT[0], gpu_uuid=f"GPU-{number}") for number in range(400)])
    assert (found.fewest_dies, found.suspect_pairs, len(found.suspects)) == (1, 400 * 399 // 2, MOST_SUSPECTS)


def test_gpus_that_took_turns_or_share_a_uuid_are_suspects_with_no_score():
    turns = [replace(gpu, impairment="took turns with hidden work") for gpu in EIGHT[:2]]
    namesake = replace(EIGHT[2], host="other", impairment="was throttled")
    found = census([*turns, *EIGHT[2:], namesake])
    assert [(link.first.gpu_uuid, link.second.gpu_uuid, link.score) for link in found.suspects] == [
        ("GPU-0", "GPU-1", None),
        ("GPU-2", "GPU-2", None),
    ]
    assert not found.shared_uuids
