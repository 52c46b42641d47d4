"""Made-up documents in the shapes that the published study's scripts write."""

import json

import numpy as np

from tests.rig.dies import uuid


def write(folder, name, die, replicate, driver="550", **body):
    folder.mkdir(exist_ok=True)
    identity = {"uuid": uuid(die), "name": "NVIDIA A40", "driver": driver, "temp": 30, "clock": 1740}
    document = {"identity": identity, "replicate": replicate, **body}
    (folder / f"{name}_{die}_r{replicate}.json").write_text(json.dumps(document, default=np.ndarray.tolist))


def signs(*seed, flipped=0.0, replicate=0, size=512):
    pattern = np.random.default_rng(seed).choice([-1, 1], size)
    return np.where(np.random.default_rng([*seed, replicate, 1]).random(size) < flipped, -pattern, pattern)


def noise(*seed, size=64):
    return np.random.default_rng(seed).normal(size=size)


DISTINCT = {"distinct_median": 1.0, "distinct_max": 3}


def passive(die, replicate):
    sign = signs(die, flipped=0.05, replicate=replicate)
    return {"K": 512, "PER": 4, "R": 300, "det_frac": 0.9, **DISTINCT, "fp_resid": sign / 4, "fp_sign": sign}


def dense(die, replicate):
    vectors = {key: noise(die, replicate, at) for at, key in enumerate(["fp_mean", "fp_std", "fp_p1"])}
    return {"N": 1 << 20, "K": 64, "R": 4000, **DISTINCT, **vectors}


def scatter(die, replicate):
    winners = dict.fromkeys(
        ["fp_mean", "fp_std", "fp_q25", "fp_q75"], noise(die) + noise(die, replicate, 1) / 9
    )
    sums = dict.fromkeys(["fp_mean", "fp_p1"], noise(replicate))
    return {
        "v1": {"op": "scatter_overwrite", "N": 1 << 21, "K": 64, **DISTINCT, **winners},
        "v2": {"op": "index_add_sparse", "N": 384, "K": 64, "per": 6, **DISTINCT, **sums},
    }


def leak(deterministic, backward_seconds):
    return {
        "deterministic": deterministic,
        "cfg": {"d_model": 512, "n_layer": 6, "seq": 128, "vocab": 8192, "R": 200, "dev": "cuda"},
        **{"fwd_secs": 1.0, "fwd_nondet_frac": 0.0, "fwd_distinct_med": 1.0, "fwd_resid_mean": noise(1)},
        **{"bwd_secs": backward_seconds, "bwd_nondet_frac": 0.0, "bwd_distinct_med": 1.0},
        **{"bwd_grad_mean": noise(2), "bwd_used_rows": 250},
    }


def tensor_cores():
    shape = {"channel": "tc", "M": 8, "N": 8, "K": 1 << 20, "R": 300, "secs": 1.0}
    return {
        **shape,
        "nondet_frac": 0.0,
        "distinct_med": 1.0,
        "fp_resid_mean": noise(3),
        "fp_resid_p": noise(4),
    }


def dvfs(clock):
    steady = {"steady_clock": clock, "steady_power": 300, "clock_std": 10, "power_std": 0}
    samples = [[at, clock + step, 300, 60] for at, step in enumerate([500, 500, -10, 10])]
    return {"channel": "dvfs", "n": 4, "secs": 30.0, **steady, "traj": samples}


def defence(die, deterministic, err=""):
    share, sign = (1.0, signs(0)) if deterministic else (0.912, signs(die))
    return {"deterministic": deterministic, "err": err, "det_frac": share, "fp_sign": sign}
