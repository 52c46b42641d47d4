import json
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fleet.agent import sums
from fleet.agent.facts import config_hash
from fleet.errors import InputError
from fleet.planning.probe_files import read_probe
from tests.rig.agent import HERE, run_step
from tests.rig.gpus import fake_gpus

DMIDECODE = """Memory Device
\tTotal Width: 72 bits
\tData Width: 64 bits
\tSize: 32 GB
\tSpeed: 4800 MT/s
\tConfigured Memory Speed: 4400 MT/s

Memory Device
\tTotal Width: Unknown
\tSize: No Module Installed

Memory Device
\tSize: 32 GB
\tSpeed: 3200 MT/s
"""


def test_the_published_protocol_has_the_published_shapes(tmp_path):
    (result,), _ = run_step(fake_gpus(tmp_path), "active", options={"protocol": "published"})
    rows = {row["channel"]: row for row in result.rows}
    assert {name: len(rows[name]["values"]) for name in ("p2", "p3")} == {"p2": 16, "p3": 4096}
    assert np.mean(rows["p3"]["values"]) == pytest.approx(0.5)
    launches = Counter()
    for key, count in zip(rows["p1"]["bins"], rows["p1"]["values"], strict=True):
        launches[key >> 32] += count
    assert launches == dict.fromkeys(range(4), 6000)


def test_p1_sums_the_terms_that_numpy_draws_each_time_from_zero(tmp_path):
    (result,), _ = run_step(fake_gpus(tmp_path), "active")
    (bins,) = (np.array(row["bins"]) for row in result.rows if row["channel"] == "p1")
    for index, seed in enumerate((1234, 99, 7, 2024)):
        size, exponent, sign = np.random.RandomState(seed).random_sample((3, 65536))
        drawn = np.where(sign > 0.5, size, -size) * 2 ** (40 * exponent - 20)
        assert np.array_equal(sums.terms((seed,), 65536), drawn.astype("float32"))
        assert np.allclose(bins[bins >> 32 == index].astype("uint32").view("float32"), drawn.sum(), atol=100)


def test_allocations_move_between_replicates_unless_told_not_to(tmp_path):
    def shifts(**options):
        results, _ = run_step(fake_gpus(tmp_path), "active", replicates=3, options=options)
        return {result.rows[0]["allocation_shift"] for result in results}

    assert len(shifts()) > 1
    assert shifts(move_allocations=False) == {0}


def test_a_load_stops_at_the_temperature_limit(tmp_path):
    (result,), _ = run_step(fake_gpus(tmp_path, [{"die": 1, "heating": 10}]), "stressed")
    hot = [row for row in result.rows if row["condition"] == "stressed"]
    assert len(hot) == len(result.rows) / 2
    assert hot[0]["load_hit_limit"]
    assert hot[0]["load_peak_temperature_c"] == 85


@pytest.mark.parametrize(
    ("probe", "option"), [("active", {"epochs": 0}), ("stressed", {"max_temperature_c": 185})]
)
def test_an_option_out_of_range_is_named(tmp_path, probe, option):
    _, (failure,) = run_step(fake_gpus(tmp_path), probe, options=option)
    assert failure.code == "bad-option"
    assert next(iter(option)) in failure.message


def test_no_load_runs_without_a_thermometer(tmp_path):
    env = fake_gpus(
        tmp_path, [{"die": 1, "unreadable": ["nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV"]}]
    )
    assert [failure.code for failure in run_step(env, "stressed")[1]] == ["no-temperature"]


def test_config_reads_each_field_as_inferencebench_spells_it(tmp_path):
    node = "sys/devices/system/node"
    files = {
        "proc/cpuinfo": "processor\t: 0\nmodel name\t: Xeon: 8462Y+\nmicrocode\t: 0x2b\n\nprocessor\t: 1\n",
        "proc/1/stat": "1 (a) b) S" + " 0" * 18 + " 777 1 2",
        "proc/sys/kernel/random/boot_id": "abc\n",
        "sys/class/dmi/id/bios_version": "5.32\n",
        f"{node}/node2/cpulist": "4-5,8\n",
        f"{node}/node2/meminfo": "Node 2 MemTotal:       2050 kB\n",
        f"{node}/node10/cpulist": "\n",
        "bin/dmidecode": f"#!/bin/sh\nprintf '%s' '{DMIDECODE}'\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/dmidecode").chmod(0o755)
    env = fake_gpus(tmp_path, [{"die": 1, "serial": "[N/A]"}], cuda=12060)
    env |= {"FLEET_SYSTEM_ROOT": str(tmp_path), "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}

    (result,), _ = run_step(env, "config")

    (row,) = result.rows
    expected = {
        "dmi_uuid": "unknown",
        "gpus": [{"model": "Fake H200", "pci_id": "00000000:01:00.0", "serial": "unknown", "vbios": "96.00"}],
        "cpu": {"model": "Xeon: 8462Y+", "microcode": "0x2b"},
        "memory": {"channels": 2, "speed_mts": 4400, "ecc": True},
        "bios": {"version": "5.32", "resizable_bar": False, "above_4g": False},
        "numa": {
            "nodes": [{"id": 10, "cpus": [], "memory_mb": 0}, {"id": 2, "cpus": [4, 5, 8], "memory_mb": 2}]
        },
        "driver": "580.0",
        "cuda": "12.6",
        "nccl": "",
    }
    assert {key: row[key] for key in expected} | {"numa": json.loads(row["numa"])} == expected
    assert row["fingerprint_sha256"] == config_hash(expected)
    assert sorted(row["unreadable"]) == ["dmi_uuid", "gpus[0].serial"]
    assert row["boot"] == "abc/777"


@pytest.mark.parametrize(
    ("probe", "options"), [("config", {}), ("active", {}), ("stressed", {"load_seconds": 0.1})]
)
def test_a_probe_needs_only_a_bare_python_3_9_and_no_home(tmp_path, probe, options):
    candidates = [shutil.which("python3.9"), *Path.home().glob(".pyenv/versions/3.9*/bin/python")]
    working = [str(path) for path in candidates if path and not subprocess.run([path, "-V"]).returncode]
    if not working:
        pytest.skip("no Python 3.9 here")
    subprocess.run([working[0], "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    env = fake_gpus(tmp_path) | {"PYTHONPATH": "", "HOME": "/dev/null"}
    host = replace(HERE, python=str(tmp_path / "bare/bin/python"))
    (result,), _ = run_step(env, probe, host=host, options=options)
    assert result.rows[0]["driver"] == "580.0"


def test_cupy_starts_where_its_cache_cannot_be_made(tmp_path):
    (tmp_path / "mine.py").write_text("import cupy\ndef measure(options, gpu):\n    return [{}]\n")
    env = fake_gpus(tmp_path) | {"CUPY_CACHE_DIR": "~/.cupy/kernel_cache", "HOME": "/dev/null"}
    results, failures = run_step(env, read_probe(tmp_path / "mine.py"))
    assert (len(results), failures) == (1, [])


def test_a_users_probe_that_needs_nothing_still_finds_installed_packages(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import yaml\nNEEDS = 'nothing'\ndef measure(_, gpu):\n    return [{}]\n"
    )
    results, failures = run_step({}, read_probe(tmp_path / "mine.py"))
    assert (len(results), failures) == (1, [])


def test_a_users_probe_runs_on_each_gpu_and_may_print(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import cupy\nOPTIONS = {'n': 2}\n"
        "def measure(options, gpu):\n    print('hi')\n"
        "    return [{'x': cupy.zeros(options['n'], 'int32'), 'sms': gpu.sm_count}]\n"
    )
    (result,), _ = run_step(fake_gpus(tmp_path), read_probe(path))
    assert json.loads(result.rows[0]["data"]) == {"x": [0, 0], "sms": 16}


@pytest.mark.parametrize(
    "source", ["def (", "x = 1", "OPTIONS = f()\ndef measure(): pass", "NEEDS = 3\ndef measure(): pass"]
)
def test_a_bad_probe_file_is_named(tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=r"mine\.py"):
        read_probe(tmp_path / "mine.py")
