from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest

from fleet.planning.jobs import load_job
from fleet.records import ProbeStep
from fleet.transport.bundle import builtin_probes
from tests.rig.gpus import fake_gpus
from tests.study.probing import outcome, study_gpus

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="torch is optional")
SMALL_BOUNDARY = {"repeats": 2, "tf32_repeats": 2, "layers": 1, "matrix_size": 64}


def test_the_study_holds_every_experiment_and_neither_restarts_nor_patches():
    steps = load_job("study", builtin_probes()).steps
    assert all(isinstance(step, ProbeStep) and not step.options.get("patch") for step in steps)
    names = {"config", "active", "stressed", "forgery", "passive", "boundary", "defence", "block-id"}
    assert {step.probe.name for step in steps} == names


def test_the_passive_job_runs_with_allocations_unmoved_and_moved():
    steps = load_job("passive", builtin_probes()).steps
    assert [(step.options["move_allocations"], step.replicates > 1) for step in steps] == [
        (False, True),
        (True, True),
    ]


def test_forgery_runs_the_published_knobs_everywhere_and_divides_the_wide_sweep(tmp_path):
    knobs = ("blocks", "threads", "chain", "delay", "shared_bytes", "counter_offset")

    def settings(die):
        rows = outcome(
            "forgery", study_gpus(tmp_path, [{"die": die}]), launches=2, wide_launches=1, verdict_settings=0
        )
        rows = [row for row in rows if "channel" not in row]
        assert len({row["protocol"] for row in rows}) == len(rows) == 74
        assert {len(row["values"]) for row in rows} == {16}
        return [tuple(row[knob] for knob in knobs) for row in rows]

    first, second = settings(1), settings(2)
    assert [setting[:4] for setting in first[:10]] == [
        (4096, 128, 15000, 0),
        *((blocks, 128, 15000, 0) for blocks in (1024, 2048, 8192)),
        *((4096, threads, 15000, 0) for threads in (64, 256)),
        *((4096, 128, chain, 0) for chain in (5000, 40000)),
        *((4096, 128, 15000, delay) for delay in (8000, 30000)),
    ]
    assert first[:16] == second[:16]
    assert len(set(first[16:]) & set(second[16:])) < 5


def test_forgery_takes_a_whole_fingerprint_under_each_setting_of_the_verdicts_channels(tmp_path):
    rows = outcome("forgery", study_gpus(tmp_path), channels="verdict")
    taken = Counter((row["sweep"], row["setting"]) for row in rows)
    assert (len(taken), set(taken.values())) == (49, {4})
    assert next(iter(taken)) == ("verdict-canonical", "canonical")
    assert {"latency.counted16", "sag.threads256", "burst.length16384"} < {setting for _, setting in taken}


@pytest.mark.parametrize(("probe", "option"), [("forgery", "launches"), ("block-id", "blocks")])
def test_an_option_out_of_range_is_named(tmp_path, probe, option):
    failure = outcome(probe, study_gpus(tmp_path), **{option: 0})
    assert failure.code == "bad-option"
    assert f"`{option}` is 0" in failure.message


@pytest.mark.parametrize("probe", ["passive", "boundary", "defence"])
def test_a_node_without_torch_says_so(tmp_path, probe):
    env = fake_gpus(tmp_path)
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    failure = outcome(probe, {**env, "PYTHONPATH": f"{tmp_path}:{env['PYTHONPATH']}"})
    assert failure.code == "no-torch"
    assert "Install PyTorch" in failure.hint


@needs_torch
def test_passive_output_does_not_depend_on_the_process(tmp_path):
    env = study_gpus(tmp_path)
    unmoved = outcome("passive", env, repeats=3, control_repeats=2, move_allocations=False)
    moved = outcome("passive", env, repeats=3, control_repeats=0, epochs=1)
    assert [(row["workload"], row["channel"], row["epoch"], len(row["values"])) for row in unmoved] == [
        ("index_add", "sign", 0, 65536),
        ("index_add", "sign", 1, 65536),
        ("index_add", "sign", 0, 4096),
        *(("dense", channel, 0, 256) for channel in ("mean", "std", "positive")),
        ("scatter", "mean", 0, 1024),
    ]
    assert unmoved[0]["allocation_shift"] == 0 < moved[0]["allocation_shift"]
    assert (unmoved[0]["output_sha256"], unmoved[0]["values"]) == (
        moved[0]["output_sha256"],
        moved[0]["values"],
    )
    assert np.mean(moved[0]["values"]) == pytest.approx(0, abs=0.02)
    assert set(moved[0]["values"]) == {-1, 0, 1}


@needs_torch
def test_boundary_outputs_are_near_their_references_and_the_load_stops_at_the_limit(tmp_path):
    env = study_gpus(tmp_path, [{"die": 1, "temperature": 70, "heating": 5}])
    rows = outcome("boundary", env, **SMALL_BOUNDARY)
    outputs = {row["workload"]: row for row in rows if row["workload"] != "load"}
    assert list(outputs) == ["forward", "backward", "gemm", "tf32"]
    for row in outputs.values():
        assert (row["nondeterministic_share"], len(row["output_sha256"])) == (0, 64)
        assert 0 < np.median(np.abs(row["values"])) < 1e5
    load = {row["channel"]: row["values"] for row in rows if row["workload"] == "load"}
    assert (load["temperature_c"], load["power_w"]) == ([75, 80, 85], [120] * 3)


@needs_torch
def test_defence_measures_each_workload_in_both_modes(tmp_path):
    rows = outcome(
        "defence", study_gpus(tmp_path), bins=256, repeats=2, layers=1, timed_repeats=2, launches=2
    )
    channels = [
        ("index_add", "sign"),
        ("forward", None),
        ("backward", None),
        ("active", "p2"),
        ("active", "p3"),
    ]
    assert {(row["workload"], row.get("channel"), row["deterministic"]) for row in rows} == {
        (*channel, on) for channel in channels for on in (False, True)
    }
    assert all(row["seconds_per_repeat"] > 0 for row in rows if row["workload"] != "active")


@needs_torch
def test_repeats_that_differ_are_counted_and_the_mode_is_real(monkeypatch):
    import torch

    from fleet.agent import tensors

    monkeypatch.setattr(torch.Tensor, "cuda", torch.Tensor.clone)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    step = float(np.spacing(np.float32(1)))
    runs = iter([[1, 0.0, 5, 7], [1, 0.0, 5, 7], [1 + step, -0.0, 5, 7], [1 + 2 * step, 0.0, 5, 8]])
    outputs, summary = tensors.repeat(lambda: torch.tensor(next(runs)), 3, kept=3)
    assert (summary["nondeterministic_share"], summary["distinct_median"], summary["distinct_max"]) == (
        0.75,
        2,
        3,
    )
    assert tensors.ulp_residuals(outputs, np.array([1, step, 5]))[:, 0].tolist() == [0, 1, 2]
    with tensors.deterministic_mode(True):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
