import json
import random

import pytest

import fleet
from fleet.store.dataset import Dataset
from tests.rig.command import SHARED_DATA, fleet_json
from tests.rig.command import fleet as command
from tests.rig.dies import provenance

VECTORS = SHARED_DATA / "config-hash" / "vectors.json"
GPUS = [
    {"model": "H100", "pci_id": f"00000000:0{slot}:00.0", "serial": f"016{slot}", "vbios": "96"}
    for slot in "AB"
]
FIELDS = {
    "dmi_uuid": "unknown",
    "gpus": GPUS,
    "cpu": {"model": "Épyc", "microcode": "0x1"},
    "memory": {"channels": 12, "speed_mts": 4800, "ecc": True},
    "bios": {"version": "1.30", "resizable_bar": False, "above_4g": False},
    "numa": {"nodes": [{"id": 0, "cpus": [0, 1], "memory_mb": 1024}]},
    "driver": "560.35",
    "cuda": "12.6",
    "nccl": "",
}


@pytest.mark.skipif(not VECTORS.exists(), reason="needs InferenceBench's published envelopes")
def test_the_hash_is_inferencebenchs_in_any_order_of_gpus():
    vectors, shuffler = json.loads(VECTORS.read_text()), random.Random(0)
    assert max(len(vector["input"]["gpus"]) for vector in vectors) == 8
    for vector in vectors * 5:
        shuffler.shuffle(vector["input"]["gpus"])
        assert fleet.config_hash(vector["input"]) == vector["expected_sha256"]


def test_spaces_other_keys_and_quoted_numbers_do_not_count_but_numa_counts_whole():
    memory = {"channels": "12", "speed_mts": 4800.0, "ecc": True, "vendor": "x"}
    digest = fleet.config_hash(FIELDS)
    assert fleet.config_hash({**FIELDS, "driver": " 560.35\n", "memory": memory, "kernel": "6"}) == digest
    assert fleet.config_hash({**FIELDS, "numa": {**FIELDS["numa"], "extra": 1}}) != digest


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({**FIELDS, "cpu": {"model": "x"}}, "cpu.microcode"),
        ({**FIELDS, "cuda": 12.6}, "cuda"),
        ([], "mapping"),
    ],
)
def test_fields_that_cannot_be_hashed_are_named(fields, said):
    with pytest.raises(fleet.InputError, match=said):
        fleet.config_hash(fields)


def host_row(host, day, step=0, **changes):
    fields = FIELDS | changes
    stored = {"numa": json.dumps(fields["numa"]), "fingerprint_sha256": fleet.config_hash(fields)}
    return {**provenance(host, day, step), **fields, **stored}


def envelope(path, **changes):
    fields = FIELDS | changes
    stated = {"fingerprint_sha256": fleet.config_hash(fields), **fields}
    text = json.dumps({"metrics": {}, "hardware_fingerprint": stated}, indent=1, ensure_ascii=False)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


@pytest.fixture
def dataset(tmp_path):
    rows = [
        *(host_row(host, 0) for host in ("a", "root@b", "gone")),
        host_row("a", 1),
        host_row("a", 1, step=2, driver="580.1"),
        host_row("root@b", 1, gpus=GPUS[::-1]),
        host_row("new", 1, nccl="\x1b[2J"),
    ]
    Dataset(tmp_path / "data").append("hosts", rows)
    return tmp_path / "data"


def changed(comparison):
    return [[(each.field, each.before, each.after) for each in pair.differences] for pair in comparison.pairs]


DRIVER = ("driver", "560.35", "580.1")


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("root@b", "a", [[DRIVER]]),
        ("a@run-000", "a@latest", [[DRIVER]]),
        ("root@b@run-000", "root@b", [[]]),
        ("gone@latest", "run-000", [[], [], []]),
    ],
)
def test_hosts_and_runs(dataset, a, b, expected):
    comparison = fleet.compare(a, b, dataset=dataset)
    assert (changed(comparison), comparison.same) == (expected, not any(expected))


def test_two_runs_are_paired_by_host(dataset):
    comparison = fleet.compare("run-000", "latest", dataset=dataset)
    assert (changed(comparison), comparison.only_in_a, comparison.only_in_b) == (
        [[DRIVER], []],
        ["gone"],
        ["new"],
    )


def test_envelopes_need_no_dataset_and_mix_with_hosts(tmp_path, dataset):
    first = envelope(tmp_path / "first.json", gpus=GPUS[::-1])
    second = envelope(tmp_path / "second.json", gpus=[GPUS[0], {**GPUS[1], "serial": "999"}])
    result = fleet_json("compare", first, second, cwd=tmp_path, status=1)
    assert result["pairs"][0]["differences"] == [
        {"field": "gpus[1].serial", "before": "016B", "after": "999"}
    ]
    assert "same configuration" in command("compare", first, "gone", "--dataset", dataset).stdout


def test_differences_are_folded_and_stay_text(dataset):
    output = command("compare", "run-000", "new", "--dataset", dataset, status=1).stdout
    assert output.splitlines() == [
        "a@run-000 and new@run-001 (and 2 more like them) differ:",
        '  nccl: "" -> "\\u001b[2J"',
    ]


def test_an_edited_envelope_is_compared_by_its_fields_and_noted(tmp_path):
    first, second = envelope(tmp_path / "first.json"), tmp_path / "second.json"
    second.write_bytes(first.read_bytes().replace(b"560.35", b"580.1"))
    comparison = fleet.compare(first, second)
    assert changed(comparison) == [[DRIVER]]
    assert comparison.notes == [f"{second} states a fingerprint_sha256 that is not that of its fields."]


def test_hosts_that_differ_only_in_what_an_export_drops_still_differ(tmp_path):
    rows = [host_row("a", 0), host_row("a", 1, gpus=[GPUS[0], {**GPUS[1], "serial": "999"}])]
    Dataset(tmp_path / "data").append("hosts", rows)
    command("export", tmp_path / "public", "--pseudonymise", "--dataset", tmp_path / "data")
    (pair,) = fleet.compare("run-000", "run-001", dataset=tmp_path / "public").pairs
    assert [each.field for each in pair.differences] == ["fingerprint_sha256"]


@pytest.mark.parametrize(
    "text", ["", "{", "[]", "{}", '{"hardware_fingerprint": null}', pytest.param("[" * 100_000, id="deep")]
)
def test_a_file_that_is_no_envelope_is_refused(tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(fleet.InputError, match=r"bad\.json holds no usable"):
        fleet.compare(tmp_path / "bad.json", envelope(tmp_path / "good.json"))


@pytest.mark.parametrize("name", ["gon", "a@run-777", "nobody@run-000", "nobody@latest", "@latest", ""])
def test_an_unknown_name_is_refused(dataset, name):
    with pytest.raises(fleet.InputError, match="no configuration of a host or run"):
        fleet.compare(name, "a", dataset=dataset)
