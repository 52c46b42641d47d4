"""A toy die: fixed traits for each SM, drawn from its number, and a little noise on each reading."""

import numpy as np


def traits(die, sm_count, floor_plan=None):
    """Dies with one floor plan are twins: they differ only in their speeds and clocks."""
    plan = die if floor_plan is None else floor_plan
    gpcs = np.arange(sm_count) // 2 % 8
    return {
        "speeds": 1 + np.random.default_rng([die, 0]).normal(0, 5e-3, sm_count),
        "latencies": 400 + np.random.default_rng([plan, 1]).normal(0, 10, sm_count),
        "clocks": 1800 + np.random.default_rng([die, 2]).normal(0, 9, 8)[gpcs],
        "gpcs": gpcs,
    }


def speeds(die, sm_count, rng):
    return traits(die, sm_count)["speeds"] + rng.normal(0, 2e-4, sm_count)


def latencies(die, sm_count, rng):
    return traits(die, sm_count)["latencies"] + rng.normal(0, 0.05, sm_count)


def channels(die, sm_count, rng):
    speed, latency = speeds(die, sm_count, rng), latencies(die, sm_count, rng)
    sms = np.arange(16 * sm_count) % sm_count
    ranks = (1 / speed[sms] + rng.normal(0, 1.5e-3, len(sms))).argsort().argsort() / (len(sms) - 1)
    return {
        "p2": np.bincount(sms, ranks) / np.bincount(sms),
        "p3": ranks,
        "sag": traits(die, sm_count)["clocks"] + rng.normal(0, 0.3, sm_count),
        "latency": latency,
        "sag-tickets": np.sort(speed.mean() / speed),
        "latency-tickets": np.sort(latency / latency.mean()),
    }
