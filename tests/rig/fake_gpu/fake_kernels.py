"""Each takes the GPU, the number of blocks and then the real kernel's arguments."""

import numpy as np
import silicon

rng = np.random.default_rng()
block_sums = {}


def race(gpu, blocks, counters, counter, launch, burn, delay, tickets, sms, results):
    order, placed = silicon.arrival_order(gpu["die"], gpu["sm_count"], blocks, rng)
    mine = slice(launch * blocks, (launch + 1) * blocks)
    tickets[mine], sms[mine] = counters[counter] + order + 1, placed
    counters[counter] += blocks
    if gpu.get("rewrites_block_id"):
        tickets[launch * blocks + 1] = 0


def tally(gpu, _, tickets, sms, seen, blocks, launches, sm_ids, totals):
    taken = tickets.get().reshape(launches, blocks) - 1
    totals[0] = (np.sort(taken) != np.arange(blocks)).sum()
    if not totals[0]:
        totals[1:] = [
            *taken.sum(0),
            *np.bincount(sms, taken.ravel(), sm_ids),
            *np.bincount(sms, None, sm_ids),
        ]


def racing_sum(gpu, blocks, inputs, which, sums, slot):
    if which not in block_sums:
        block_sums[which] = inputs.get().reshape(-1, blocks, 256)[which].sum(axis=1)
    sums[slot] += rng.permutation(block_sums[which]).cumsum()[-1]


def _laps(blocks, launch, laps, out, cycles, speed):
    nanoseconds = cycles / 1.98 / speed
    tickets = nanoseconds * (laps / nanoseconds).sum()
    out.reshape(-1, blocks, 4)[launch] = np.column_stack([tickets, np.arange(blocks), cycles, nanoseconds])


def sag(gpu, blocks, counters, launch, before, laps, after, out, sink):
    _laps(blocks, launch, laps, out, np.full(blocks, 512.0 * laps), silicon.speeds(gpu["die"], blocks, rng))


def latency(gpu, blocks, counters, launch, before, laps, after, out, lines):
    cycles = 64 * laps * silicon.latencies(gpu["die"], blocks, rng)
    _laps(blocks, launch, laps, out, cycles, silicon.speeds(gpu["die"], blocks, rng))


def load(gpu, blocks, data, count):
    pass
