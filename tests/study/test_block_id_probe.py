"""Patched code is only ever disassembled here, or handed to a fake GPU."""

import re

import pytest

from fleet.agent import sources
from fleet.agent.failure import Failure
from fleet.agent.patching import ENCODINGS, PLACEHOLDER, patched
from scripts.build_kernels import compile_source
from tests.rig.nvrtc import disassemble
from tests.study.probing import outcome, study_gpus


def launches(folder):
    log = folder / "launches"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def instructions(cubin):
    """Each kernel's instructions, by the function that holds them."""
    kernels = {}
    for line in disassemble(cubin).splitlines():
        if label := re.fullmatch(r"\$?(observe_\w+)(?:\$_Z\d+(slot|read_x|read_y)\w*)?:", line):
            body = kernels.setdefault(label[1], {}).setdefault(label[2] or "main", [])
        elif instruction := re.search(r"/\*[0-9a-f]{4}\*/\s+(.*?)\s*;", line):
            body.append(instruction[1])
    return kernels


def positions(pattern, body):
    return [at for at, instruction in enumerate(body) if re.search(pattern, instruction)]


@pytest.mark.parametrize("nvrtc", [12, 13])
@pytest.mark.parametrize("architecture", [75, 86, 90, 100, 121])
def test_the_observer_reads_twice_and_the_patch_changes_only_the_slots(nvrtc, architecture):
    cubin = compile_source(sources.read("kernels/block_id.cu"), f"sm_{architecture}", nvrtc)
    kernels = instructions(cubin)
    assert set(kernels) == {"observe_plain", "observe_after_load"}
    for name, functions in kernels.items():
        _, slot, second_read = positions(r"\bCALL", functions["main"])
        loads = positions(r"\bLDS\b", functions["main"])
        assert [slot < load < second_read for load in loads] == [True] * (name == "observe_after_load")
        assert len(positions(r"^S2R R\d+, SR_CTAID\.X", functions["read_x"])) == 1
        assert len(positions(r"^S2R R\d+, SR_CTAID\.Y", functions["read_y"])) == 1
        assert positions(r"MOV.* R4, .*R11$", functions["slot"])
        assert not positions(r"^\S+ R11,", functions["slot"])

    for encoding, spelling in (("setctaid-rz", "SETCTAID.X RZ"), ("setctaid-r11", "SETCTAID.X R11")):
        changes = [
            (old.split(".")[0].split()[0], new)
            for name, functions in instructions(patched(cubin, encoding)).items()
            for function, body in functions.items()
            for old, new in zip(kernels[name][function], body, strict=True)
            if old != new
        ]
        assert changes == [("NANOSLEEP", spelling)] * 2


def test_pascal_can_be_observed_but_not_patched():
    cubin = compile_source(sources.read("kernels/block_id.cu"), "sm_60")
    with pytest.raises(Failure, match="patch-failed"):
        patched(cubin, "setctaid-rz")


def test_only_the_two_documented_encodings_exist():
    assert sorted(ENCODINGS.values()) == [0x000000000B05731F, 0x00000000FF05731F]
    with pytest.raises(KeyError):
        patched(2 * (PLACEHOLDER.to_bytes(8, "little") + bytes(8)), "0x3d0")


@pytest.mark.parametrize(("offset", "slots"), [(0, 0), (0, 1), (0, 3), (8, 2)])
def test_a_cubin_of_another_shape_is_left_alone(offset, slots):
    with pytest.raises(Failure, match="patch-failed"):
        patched(bytes(offset) + slots * (PLACEHOLDER.to_bytes(8, "little") + bytes(8)), "setctaid-rz")


@pytest.mark.parametrize(("owned", "allow_patch"), [(False, False), (True, False), (False, True)])
def test_patching_needs_both_an_owned_host_and_the_flag(tmp_path, owned, allow_patch):
    failure = outcome("block-id", study_gpus(tmp_path), owned=owned, allow_patch=allow_patch, patch=True)
    assert failure.code == "patch-refused"
    assert launches(tmp_path) == []


def test_permission_alone_patches_nothing(tmp_path):
    rows = outcome("block-id", study_gpus(tmp_path), owned=True, allow_patch=True)
    assert [kind for kind, _ in launches(tmp_path)] == ["unpatched"] * 4
    assert [(row["trial"], row["before"] == row["after"]) for row in rows] == [
        *[("control", False)] * 2,
        *[("unpatched", True)] * 2,
    ]


def test_each_patched_launch_has_its_own_process_and_a_check_after_it(tmp_path):
    rows = outcome(
        "block-id", study_gpus(tmp_path), owned=True, allow_patch=True, patch=True, launch_timeout=60.0
    )
    kinds, processes = zip(*launches(tmp_path)[3:], strict=True)
    assert kinds[1:] == ("patched", "unpatched") * 4
    assert len(set(processes)) == 9
    assert [(row["trial"], set(row["after"])) for row in rows[4:] if row["shared_load"]] == [
        ("setctaid-rz", {0}),
        ("setctaid-r11", {7}),
    ]
    assert all(row["gpu_healthy"] for row in rows[4:])


def test_a_hung_launch_is_ended_and_nothing_more_is_patched(tmp_path):
    env = study_gpus(tmp_path, [{"die": 1, "wedged_by_patch": True}])
    rows = outcome("block-id", env, owned=True, allow_patch=True, patch=True, launch_timeout=8.0)
    assert [(row["error"], row["gpu_healthy"]) for row in rows[4:]] == [("probe-timeout", False)]
