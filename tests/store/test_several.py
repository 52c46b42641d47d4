import pytest

import fleet as library
from fleet import InputError
from tests.rig import command
from tests.rig.dies import store, visits


@pytest.fixture
def two(tmp_path):
    first = store(tmp_path / "one model", visits(range(3), model="A") + visits(range(3), model="A", day=1))
    return [first, store(tmp_path / "other", visits(range(3, 5), model="B", day=2))]


def pooled(datasets):
    groups = library.report("cross-model", dataset=datasets, channel="p2").frame()
    return groups[["model", "chips", "total"]].to_numpy().tolist()


def count(datasets):
    return library.query("SELECT count(*) n FROM fingerprints", dataset=datasets)["n"].item()


def test_reports_and_queries_see_the_rows_of_all(two):
    assert pooled(two) == [["A", 3, 24], ["B", 2, 8]]
    assert count(two) == 64
    assert library.report("pooled", dataset=two, run="latest").frame()["model"].unique().tolist() == ["B"]
    assert library.report("temporal", dataset=two).frame()["outcome"].tolist() == ["agrees"] * 3


def test_the_option_repeats_and_the_variable_names_one_folder(two):
    sql = "SELECT DISTINCT model FROM fingerprints ORDER BY 1"
    assert len(command.fleet_json("query", sql, "--dataset", two[0], "--dataset", two[1])) == 2
    assert command.fleet_json("query", sql, env={"FLEET_DATASET": str(two[0])}) == [{"model": "A"}]


def test_rows_that_two_datasets_hold_count_once(two, tmp_path):
    part = store(tmp_path / "part", visits(range(2), model="A"))
    library.export(tmp_path / "copy", dataset=two[0])
    every = [part, *two, tmp_path / "copy", two[1]]
    assert (pooled(every), count(every)) == (pooled(two), count(two))


def test_one_run_under_two_sets_of_names_is_refused(two, tmp_path):
    library.export(tmp_path / "public", dataset=two[0], pseudonymise=True, key="k")
    for use in (pooled, count):
        with pytest.raises(InputError, match="both hold run-000"):
            use([two[0], tmp_path / "public"])


def test_imports_that_share_only_a_name_are_both_read(tmp_path):
    folders = [store(tmp_path / str(die), visits([die], run_id="import-data")) for die in range(2)]
    assert pooled(folders) == [["NVIDIA Test", 2, 8]]


def test_reports_on_one_datasets_account_say_so(two):
    with pytest.raises(InputError, match="Give --dataset once"):
        library.report("census", dataset=two)
    everything = library.report("all", dataset=two).to_dict()
    assert "Give --dataset once" in everything["census"]["reason"]
    assert len(everything["pooled"]["groups"]) == 4


def test_a_missing_dataset_among_several_is_named(two, tmp_path):
    for use in (pooled, count):
        with pytest.raises(library.StoreError, match=r"There is no dataset at .*absent"):
            use([*two, tmp_path / "absent"])
