"""Which GPUs the agent measures, and what one bad GPU costs."""

import numpy as np
import pytest

from fleet.errors import HostError
from fleet.store.rows import check_rows
from tests.rig.agent import run_step
from tests.rig.fake_gpu import silicon
from tests.rig.gpus import fake_gpus, uuid_of

PAIR = [{"die": 1}, {"die": 2}]
SLICES = [uuid_of(number).replace("GPU", "MIG") for number in (101, 102)]


def measured(results):
    return sorted(result.gpu for result in results)


def test_each_result_belongs_to_its_own_die_when_cuda_and_nvml_disagree_on_order(tmp_path):
    results, _ = run_step(fake_gpus(tmp_path, PAIR, cuda_reversed=True), "active")
    for die in (1, 2):
        (rows,) = (result.rows for result in results if result.gpu == uuid_of(die))
        (latency,) = (row["values"] for row in rows if row["channel"] == "latency")
        assert np.allclose(latency, silicon.latencies(die, 16, np.random.default_rng(0)), atol=1)
        assert {row["gpu_uuid"] for row in rows} == {uuid_of(die)}


@pytest.mark.parametrize(
    ("setting", "dies"),
    [
        (uuid_of(2), [2]),
        (uuid_of(1)[:12], [1]),
        (f"{uuid_of(2)},{uuid_of(1)}", [1, 2]),
        (f"{uuid_of(2)},GPU-ffff,{uuid_of(1)}", [2]),
        ("0", [2]),
    ],
)
def test_the_visible_set_is_never_widened(tmp_path, setting, dies):
    env = {**fake_gpus(tmp_path, PAIR, cuda_reversed=True), "CUDA_VISIBLE_DEVICES": setting}
    assert measured(run_step(env, "active")[0]) == [uuid_of(die) for die in dies]


@pytest.mark.parametrize("setting", ["", "-1", "GPU-0000000", "none"])
def test_a_setting_that_names_no_single_gpu_hides_them_all(tmp_path, setting):
    with pytest.raises(HostError, match="No GPU is visible"):
        run_step({**fake_gpus(tmp_path, PAIR), "CUDA_VISIBLE_DEVICES": setting}, "active")


def test_a_mig_slice_is_recorded_as_a_slice_with_its_parent(tmp_path):
    env = fake_gpus(tmp_path, [{"die": 1, "slices": SLICES}])
    assert measured(run_step(env, "active")[0]) == SLICES
    (result,), _ = run_step({**env, "CUDA_VISIBLE_DEVICES": SLICES[1]}, "active")
    assert result.gpu == SLICES[1]
    assert {(row["mig_slice"], row["mig_parent"]) for row in result.rows} == {(True, uuid_of(1))}


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"lost": True}, "gpu-lost"),
        ({"lost": "hangs"}, "gpu-lost"),
        ({"crashes": True}, "probe-crashed"),
        ({"busy": True}, "gpu-busy"),
        ({"busy": "elsewhere"}, "gpu-busy"),
        ({"rewrites_block_id": True}, "block-id-integrity"),
    ],
)
def test_one_bad_gpu_costs_no_other_result(tmp_path, fault, code):
    env = fake_gpus(tmp_path, [{"die": 1}, {"die": 2, **fault}, {"die": 3}])
    results, failures = run_step(env, "active", replicates=2)
    assert measured(results) == [uuid_of(1)] * 2 + [uuid_of(3)] * 2
    assert [failure.code for failure in failures] == [code] * 2
    assert all(failure.hint for failure in failures)


def test_a_hung_probe_is_stopped_at_its_deadline(tmp_path):
    _, failures = run_step(
        fake_gpus(tmp_path, [{"die": 1, "hangs": True}]), "active", replicates=3, timeout=2
    )
    assert [failure.code for failure in failures] == ["probe-timeout"] * 3


def test_a_busy_gpu_is_measured_on_request_and_marked(tmp_path):
    (result,), _ = run_step(fake_gpus(tmp_path, [{"die": 1, "busy": "elsewhere"}]), "active", allow_busy=True)
    assert all(row["busy"] for row in result.rows)


def test_finished_units_are_skipped(tmp_path):
    done = frozenset({(uuid_of(1), 0), (uuid_of(1), 1), (uuid_of(2), 0)})
    results, _ = run_step(fake_gpus(tmp_path, PAIR), "active", replicates=2, done=done)
    assert [(result.gpu, result.replicate) for result in results] == [(uuid_of(2), 1)]


def test_unreadable_sensors_are_null_and_spare_the_others(tmp_path):
    unreadable = ["nvmlDeviceGetPowerUsage", "nvmlDeviceGetSerial", "nvmlDeviceGetComputeRunningProcesses_v3"]
    (result,), _ = run_step(fake_gpus(tmp_path, [{"die": 1, "unreadable": unreadable}]), "active")
    check_rows("fingerprints", result.rows)
    assert {(row["power_w"], row["temperature_c"]) for row in result.rows} == {(None, 35)}


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"cuda": 11080}, "driver-too-old"),
        ({"cuda_init_error": 3}, "cuda-unavailable"),
    ],
)
def test_a_broken_software_stack_is_named(tmp_path, fault, code):
    _, (failure,) = run_step(fake_gpus(tmp_path, **fault), "active")
    assert failure.code == code


def test_a_driver_that_differs_from_its_library_is_named(tmp_path):
    with pytest.raises(HostError, match="differ in version"):
        run_step(fake_gpus(tmp_path, nvml_init_error=18), "active")
