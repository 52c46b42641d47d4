// One block on each SM runs laps and adds one to a shared counter after each. The counter is then a clock
// made of everyone's progress: a slower SM sees more tickets go by during the same number of its own laps.

#include "matrix.cuh"

enum { TICKETS, SM, CYCLES, NANOSECONDS, BEGAN, FIELDS };

// An atomic that changes nothing. Unlike an add, the compiler does not merge it across the warp, which
// would stall the thread until the answer came.
__device__ __forceinline__ unsigned peek(unsigned* word) { return atomicCAS(word, ~0u, ~0u); }

// Not `clock()`, around which NVRTC 12 and 13 schedule the laps differently.
__device__ __forceinline__ unsigned cycle() {
    unsigned now;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
    return now;
}

// Waits for the timer's next tick, since it is coarse on older GPUs.
__device__ __forceinline__ unsigned next_nanosecond() {
    unsigned first, now;
    asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(first));
    do asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
    while (now == first);
    return now;
}

template <class Lap> __device__ __forceinline__ void run_laps(Lap& lap, int laps, unsigned* counter) {
#pragma unroll 1
    for (int i = 0; i < laps; i++) {
        lap();
        asm volatile("red.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
    }
}

// Uncounted laps before and after keep every block running while any block is counting.
template <class Lap>
__device__ __forceinline__ void time_laps(Lap lap, int before, int laps, int after, unsigned* counters,
                                          int launch, unsigned* out) {
    unsigned* counter = counters + launch * 1024;
    run_laps(lap, before, counter);
    unsigned began = next_nanosecond(), first_cycle = cycle(), first = peek(counter);
    run_laps(lap, laps, counter);
    unsigned last = peek(counter), ended = next_nanosecond(), last_cycle = cycle();
    run_laps(lap, after, counter);
    if (blockIdx.x >= gridDim.x) return;
    out += (launch * gridDim.x + blockIdx.x) * FIELDS;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(out[SM]));
    out[TICKETS] = last - first;
    out[CYCLES] = last_cycle - first_cycle;
    out[NANOSECONDS] = ended - began;
    out[BEGAN] = began;
}

__device__ __forceinline__ void step(float& x) {
    asm volatile("fma.rn.f32 %0, %0, %1, %2;" : "+f"(x) : "f"(1.0000001f), "f"(1e-6f));
}

// A burst of matrix work on every SM at once pulls the supply voltage down, and each GPC's oscillator slows
// by its own amount. A lap is a chain of FMAs, so it follows that clock. The working warps leave the first
// warp's scheduler alone.
extern "C" __global__ void sag(unsigned* counters, int launch, int before, int laps, int after,
                               unsigned* out, float* sink) {
    __shared__ volatile int done;
    if (threadIdx.x == 0) done = 0;
    __syncthreads();
    float x = 1.0f;
    if (threadIdx.x == 0) {
        // Staggered starts make the counter tick evenly.
        for (int i = 0; i < blockIdx.x * 128 / gridDim.x; i++) step(x);
        auto lap = [&] {
#pragma unroll
            for (int i = 0; i < 128; i++) step(x);
        };
        time_laps(lap, before, laps, after, counters, launch, out);
        done = 1;
        // Rest, so that the next burst starts from a recovered supply.
#pragma unroll 1
        for (int i = 0; i < 300; i++) lap();
    } else if (threadIdx.x / 32 % 4) {
        MatrixWork work;
        while (!__any_sync(~0u, done)) work.round();
        x = work.added_to(x);
    }
    // Never so in practice, but the compiler must keep the work.
    if (x == 3.0f) *sink = x;
}

// A lap is 64 dependent atomics, each on its own cache line, so it follows the SM's distance from the L2
// slices. The counted laps cover every line once, which makes the buffer's address irrelevant.
extern "C" __global__ void latency(unsigned* counters, int launch, int before, int laps, int after,
                                 unsigned* out, unsigned* lines) {
    lines += launch * laps * 64 * 32;
    // Each block has its own odd stride, so that none queues behind another.
    unsigned count = laps * 64, line = blockIdx.x * count / gridDim.x, stride = 2 * blockIdx.x + 1;
    auto lap = [&] {
#pragma unroll 8
        for (int i = 0; i < 64; i++) line += stride + peek(lines + (line & (count - 1)) * 32);
    };
    time_laps(lap, before, laps, after, counters, launch, out);
}
