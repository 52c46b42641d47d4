"""Needs a real, idle NVIDIA GPU and CuPy; skipped elsewhere."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import fleet
from tests.rig.agent import run_step
from tests.rig.command import ROOT

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not (shutil.which("nvidia-smi") and find_spec("cupy")), reason="needs a GPU and CuPy"),
]


def in_fresh_process(code):
    """So that this process never holds the GPU, which would then be busy."""
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)


def test_a_campaign_measures_the_gpus_that_nvidia_smi_lists(tmp_path):
    assert fleet.run("active", replicates=2, dataset=tmp_path).ok
    rows = fleet.open_dataset(tmp_path).read("fingerprints")
    listed = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True)
    assert set(rows.gpu_uuid) <= set(listed.split())
    assert rows.temperature_c.between(5, 100).all()
    for _, (first, second) in rows[rows.channel == "latency"].groupby("gpu_uuid")["values"]:
        assert np.corrcoef(first, second)[0, 1] > 0.99
    for ranks in rows[rows.channel == "p3"]["values"]:
        assert ranks.mean() == pytest.approx(0.5, abs=1e-4)
        assert ranks[:256].mean() < ranks[-256:].mean()


def test_a_wrong_block_id_is_caught():
    finished = in_fresh_process(
        "from fleet.agent import race, sources\n"
        "files = sources.files()\n"
        "files['kernels/race.cu'] = files['kernels/race.cu'].replace("
        "'if (block >= gridDim.x) return;', 'if (block == 1) block = 0;')\n"
        "race.run(race.Race(launches=2, batched=True), 256)\n"
    )
    assert "block-id-integrity" in finished.stderr


def test_a_gpu_in_use_is_left_alone():
    holder = "import cupy, sys; held = cupy.empty(1); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        _, failures = run_step({}, "active")
    assert [failure.code for failure in failures] == ["gpu-busy"]
