"""Needs a real, idle NVIDIA GPU; skipped elsewhere."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import fleet
from tests.rig.agent import run_step
from tests.rig.command import ROOT

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU"),
]


@contextmanager
def other_process(seconds_at_a_time):
    """Holds the GPU, which this process must never do, and keeps it at work unless the time is 0."""
    code = (
        "import sys; from fleet.agent.bursts import hears_other_work as work; work(0); print(flush=True)\n"
        f"while {seconds_at_a_time}: work({seconds_at_a_time})\nsys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as other:
        try:
            other.stdout.readline()
            yield
        finally:
            other.kill()


def test_a_campaign_measures_the_gpus_that_nvidia_smi_lists(tmp_path):
    assert fleet.run("active", replicates=2, dataset=tmp_path).ok
    rows = fleet.open_dataset(tmp_path).read("fingerprints")
    listed = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True)
    assert set(rows.gpu_uuid) <= set(listed.split())
    assert not rows.disturbed.any()
    assert rows.temperature_c.between(5, 100).all()
    for _, (first, second) in rows[rows.channel == "latency"].groupby("gpu_uuid")["values"]:
        assert np.corrcoef(first, second)[0, 1] > 0.99
    for ranks in rows[rows.channel == "p3"]["values"]:
        assert ranks.mean() == pytest.approx(0.5, abs=1e-4)
        assert ranks[:256].mean() < ranks[-256:].mean()


def test_a_wrong_block_id_is_caught():
    """The race is compiled afresh, with a fault that its tally must find."""
    code = (
        "from fleet.agent import cuda, images, race\n"
        "from scripts.build_kernels import KERNELS, compile_source\n"
        "source = (KERNELS / 'race.cu').read_text()\n"
        "source = source.replace('if (block >= gridDim.x) return;', 'if (block == 1) block = 0;')\n"
        "target = cuda.target('race')\n"
        "images.by_target = lambda _: {target: compile_source(source, target, int(cuda.version()[:2]))}\n"
        "race.Race(launches=2, batched=True).measure(cuda.attribute(cuda.SM_COUNT))\n"
    )
    finished = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "block-id-integrity" in finished.stderr


def test_a_gpu_in_use_is_left_alone():
    with other_process(0):
        _, failures = run_step({}, "active")
    assert "gpu-busy" in [failure.code for failure in failures]


@pytest.mark.parametrize("work", [0, 0.05])
def test_the_timer_tells_a_process_at_work_from_one_that_waits(work):
    with other_process(work):
        results, _ = run_step({}, "active", options={"channels": "verdict"}, allow_busy=True)
    assert {row["disturbed"] for result in results for row in result.rows if row["busy"]} == {bool(work)}


def test_two_runs_at_once_both_get_clean_fingerprints():
    def measure(_):
        return run_step({}, "active", replicates=3, options={"channels": "verdict"})

    with ThreadPoolExecutor() as pool:
        for results, failures in pool.map(measure, range(2)):
            assert failures == []
            assert not any(row["disturbed"] or row["busy"] for result in results for row in result.rows)
