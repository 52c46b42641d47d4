"""A toy die: fixed traits for each SM, drawn from its number, and a little noise on each reading."""

import numpy as np


def speeds(die, sm_count, rng):
    return 1 + np.random.default_rng([die, 0]).normal(0, 5e-3, sm_count) + rng.normal(0, 2e-4, sm_count)


def latencies(die, sm_count, rng):
    return 400 + np.random.default_rng([die, 1]).normal(0, 10, sm_count) + rng.normal(0, 0.05, sm_count)


def arrival_order(die, sm_count, blocks, rng):
    """Each block's ticket and SM."""
    sms = np.arange(blocks) % sm_count
    finish = 1 / speeds(die, sm_count, rng)[sms] + rng.normal(0, 1.5e-3, blocks)
    return finish.argsort().argsort(), sms


def channels(die, sm_count, rng):
    tickets, sms = arrival_order(die, sm_count, 16 * sm_count, rng)
    ranks = tickets / (len(tickets) - 1)
    speed, latency = speeds(die, sm_count, rng), latencies(die, sm_count, rng)
    return {
        "p2": np.bincount(sms, ranks) / np.bincount(sms),
        "p3": ranks,
        "sag": 1800 * speed,
        "latency": latency,
        "sag-tickets": np.sort(speed.mean() / speed),
        "latency-tickets": np.sort(latency / latency.mean()),
    }
