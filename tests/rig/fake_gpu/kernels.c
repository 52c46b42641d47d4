// The fingerprint's kernels, on the toy die of `silicon.py`.

#include "fake.h"

#include <stdlib.h>

enum { TURN_NANOSECONDS = 2500000 };

typedef struct {
    int sm_count, id_step;
    double speeds[MOST_SMS], clocks[MOST_SMS], latencies[MOST_SMS], gpcs[MOST_SMS];
} Die;

static const Die* die_of(const Gpu* gpu) {
    static Die die;
    if (!die.sm_count) {
        die.sm_count = number(gpu, "sm_count", 0), die.id_step = number(gpu, "sm_id_step", 1);
        numbers(gpu, "speeds", die.speeds), numbers(gpu, "clocks", die.clocks);
        numbers(gpu, "latencies", die.latencies), numbers(gpu, "gpcs", die.gpcs);
    }
    return &die;
}

// Blocks land on other SMs from launch to launch.
static int sm_of(const Launch* launch, int block, int turn) { return (block + turn) % launch->blocks; }

// Kernels take no time, unless the test wants them to meet.
static unsigned gap(const Launch* launch, uint64_t nanoseconds) {
    return TURN_NANOSECONDS * work_beside_others(launch->gpu, number(launch->gpu, "slowness", 0) * nanoseconds);
}

static int by_time(const void* a, const void* b) { return (**(double**)a > **(double**)b) - (**(double**)a < **(double**)b); }

KERNEL(race, 8) {
    const Die* die = die_of(launch->gpu);
    int blocks = launch->blocks, *counter = (int*)POINTER(0) + INT(1);
    int *tickets = (int*)POINTER(5) + INT(2) * blocks, *sms = (int*)POINTER(6) + INT(2) * blocks;
    double finish[blocks], *order[blocks], drift[MOST_SMS];
    for (int sm = 0; sm < die->sm_count; sm++) drift[sm] = noise(2e-4);
    for (int block = 0; block < blocks; block++) {
        int sm = block % die->sm_count;
        finish[block] = 1 / (die->speeds[sm] + drift[sm]) + 5e-3 * drand48();
        order[block] = finish + block, sms[block] = sm * die->id_step;
    }
    qsort(order, blocks, sizeof *order, by_time);
    for (int rank = 0; rank < blocks; rank++) tickets[order[rank] - finish] = ++*counter;
    if (setting(launch->gpu, "rewrites_block_id")) tickets[1] = 0;
}

KERNEL(tally, 7) {
    int *tickets = POINTER(0), *sms = POINTER(1), *seen = POINTER(2), blocks = INT(3), sm_ids = INT(5);
    uint64_t* totals = POINTER(6);
    for (int i = 0; i < blocks * INT(4); i++) {
        int block = i % blocks, ticket = tickets[i] - 1;
        if (ticket < 0 || ticket >= blocks || sms[i] >= sm_ids || seen[i - block + ticket]++) totals[0]++;
        else totals[1 + block] += ticket, totals[1 + blocks + sms[i]] += ticket, totals[1 + blocks + sm_ids + sms[i]]++;
    }
}

KERNEL(sm_id_bound, 1) { *(unsigned*)POINTER(0) = die_of(launch->gpu)->sm_count * die_of(launch->gpu)->id_step; }

KERNEL(racing_sum, 4) {
    static float parts[4][256];
    float *part = parts[INT(1)], *terms = (float*)POINTER(0) + INT(1) * 65536;
    if (!part[0])
        for (int i = 0; i < 65536; i++) part[i / 256] += terms[i];
    for (int i = 0, first = lrand48() % 256; i < 256; i++) ((float*)POINTER(2))[INT(3)] += part[(first + i) % 256];
}

static void laps(const Launch* launch, int is_sag) {
    static unsigned timer = -1000000;  // It wraps.
    const Die* die = die_of(launch->gpu);
    double cycles[MOST_SMS], nanoseconds[MOST_SMS], rate = 0;
    for (int sm = 0; sm < launch->blocks; sm++) {
        cycles[sm] = INT(3) * (is_sag ? 512 : 64 * (die->latencies[sm] + noise(0.05)));
        nanoseconds[sm] = 1000 * cycles[sm] / (is_sag ? die->clocks[sm] + noise(2) : 1980);
        rate += INT(3) / nanoseconds[sm];
    }
    timer += 106000 + gap(launch, is_sag ? 106000 : 4700000);
    for (int block = 0; block < launch->blocks; block++) {
        int sm = sm_of(launch, block, INT(1));
        unsigned* out = (unsigned*)POINTER(5) + 5 * (INT(1) * launch->blocks + block);
        out[0] = nanoseconds[sm] * rate, out[1] = sm * die->id_step;
        out[2] = cycles[sm] + 0.5, out[3] = nanoseconds[sm] + 0.5, out[4] = timer;
        if (block == 1 && setting(launch->gpu, "rewrites_block_id")) out[0] = 0;
    }
}

KERNEL(latency, 7) { laps(launch, 0); }
KERNEL(sag, 7) { laps(launch, 1); }

KERNEL(bursts, 8) {
    const Die* die = die_of(launch->gpu);
    unsigned longest_step = 32 + gap(launch, INT(1) * INT(2)), nanoseconds = INT(4) - INT(3);
    for (int block = 0, turn = lrand48() % 8; block < launch->blocks; block++) {
        int sm = sm_of(launch, block, turn);
        uint64_t* out = (uint64_t*)POINTER(5) + 3 * block;
        out[0] = sm * die->id_step, out[2] = longest_step;
        out[1] = (1ull << 40) + ((int)die->gpcs[sm] * 3 + turn) % 8 * 5000000 + lrand48() % 60;
        for (int burst = 0; burst < INT(1); burst++) {
            unsigned* timing = (unsigned*)POINTER(6) + 2 * (burst * launch->blocks + block);
            timing[0] = (die->clocks[sm] - 60 + noise(1)) * nanoseconds / 1000, timing[1] = nanoseconds;
        }
    }
}

KERNEL(watch, 2) { *(unsigned*)POINTER(1) = 32 + TURN_NANOSECONDS * work_beside_others(launch->gpu, INT(0)); }

KERNEL(load, 2) { work_beside_others(launch->gpu, 100000); }
