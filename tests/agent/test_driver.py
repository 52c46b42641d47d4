"""Drivers as they are found in the field: old, new, broken, or off the library path."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from fleet.agent import restart
from fleet.agent.boot import boot
from fleet.errors import HostError
from tests.rig.agent import run_step
from tests.rig.command import ROOT
from tests.rig.gpus import driver_folder, fake_gpus, uuid_of


def evaluate(env, expression):
    """In a fresh process on the fake machine, and with little patience."""
    code = (
        "import json; from fleet.agent import doctor, nvml, survey\n"
        f"nvml.START_SECONDS, survey.SETTLE_SECONDS = 1, 0\nprint(json.dumps({expression}))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | env))


@pytest.mark.parametrize(
    ("fault", "code", "advice"),
    [
        ({"cuda": 11080}, "driver-too-old", "525"),
        ({"cuda_init_error": 3}, "cuda-unavailable", "nvidia-smi"),
        ({"cuda_init_error": 802}, "cuda-unavailable", "nvidia-fabricmanager"),
        ({"cuda_init_error": 803}, "driver-mismatch", "Reboot"),
        ({"cuda_init_error": 999}, "cuda-unavailable", "nvidia_uvm"),
    ],
)
def test_a_cuda_that_does_not_start_gets_its_own_advice(tmp_path, fault, code, advice):
    _, (failure,) = run_step(fake_gpus(tmp_path, **fault), "active")
    assert failure.code == code
    assert advice in failure.hint


def test_a_driver_that_differs_from_its_library_calls_for_a_reboot(tmp_path):
    with pytest.raises(HostError, match="differ in version") as caught:
        run_step(fake_gpus(tmp_path, nvml_init_error=18), "active")
    assert (caught.value.code, caught.value.hint[:6]) == ("driver-mismatch", "Reboot")


def test_a_driver_that_hangs_is_told_from_a_host_that_does(tmp_path):
    (problem,) = evaluate(fake_gpus(tmp_path, nvml_hangs=True), "doctor.answer({})")["problems"]
    assert problem["code"] == "driver-hung"


def test_libraries_off_the_path_are_found(tmp_path):
    shutil.copytree(driver_folder(), tmp_path / "usr/local/nvidia/lib64", symlinks=True)
    env = fake_gpus(tmp_path) | {"LD_LIBRARY_PATH": "", "FLEET_SYSTEM_ROOT": str(tmp_path)}
    (result,), _ = run_step(env, "active")
    assert result.gpu == uuid_of(1)


@pytest.mark.parametrize(
    "missing",
    [
        ["nvmlDeviceGetTemperature", "nvmlDeviceGetCurrentClocksThrottleReasons"],
        ["nvmlDeviceGetTemperatureV", "nvmlDeviceGetCurrentClocksEventReasons"],
    ],
    ids=["new", "old"],
)
def test_sensors_are_read_from_old_and_new_drivers(tmp_path, missing):
    env = fake_gpus(tmp_path, [{"die": 1, "throttled": True, "unreadable": missing}])
    sensors = evaluate(env, "nvml.Device.at(0).telemetry()")
    assert (sensors["temperature_c"], sensors["throttled"]) == (35, True)


@pytest.mark.parametrize(("watts", "throttled"), [(20, False), (690, True)])
def test_a_power_cap_throttles_only_a_card_that_is_near_it(tmp_path, watts, throttled):
    env = fake_gpus(tmp_path, [{"die": 1, "power_cap": True, "power": watts}])
    assert evaluate(env, "nvml.Device.at(0).telemetry()")["throttled"] is throttled


def test_a_restart_hears_of_all_work_even_on_gpus_that_are_not_visible(tmp_path):
    gpus = [{"die": die, "busy": busy} for die, busy in enumerate((False, True, "elsewhere", "holding"))]
    env = fake_gpus(tmp_path, gpus) | {"CUDA_VISIBLE_DEVICES": uuid_of(0)}
    assert evaluate(env, "survey.in_use()") == [uuid_of(die) for die in (1, 2, 3)]


@pytest.mark.parametrize("fault", [{"nvml_init_error": 18}, {"nvml_hangs": True}])
def test_a_broken_driver_does_not_stand_in_the_way_of_a_restart(tmp_path, fault):
    assert evaluate(fake_gpus(tmp_path, **fault), "survey.in_use()") == []


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this Python has no files in memory")
def test_a_restart_needs_no_folder_to_write_in(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/dev/null")
    order = {"boot": boot(), "command": "echo refused; exit 3"}
    assert restart.answer(order) == {"status": 3, "output": "refused\n"}
