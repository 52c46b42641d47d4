// Bursts of matrix work on all four schedulers of every SM, on one timetable of the global timer.

#include "matrix.cuh"

// The global timer, which remembers its longest step: a long one means that other work had the GPU.
struct Timer {
    unsigned now, longest_step = 0;

    __device__ __forceinline__ Timer() { asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now)); }

    __device__ __forceinline__ unsigned read() {
        unsigned last = now;
        asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
        longest_step = max(longest_step, now - last);
        return now;
    }

    __device__ __forceinline__ unsigned wait_until(unsigned time) {
        while ((int)(read() - time) < 0) {}
        return now;
    }
};

constexpr unsigned LEAD_NANOSECONDS = 1 << 16, PATIENCE_NANOSECONDS = 100000000;

// The last block to arrive names the start. If the blocks do not all fit at once, the wait counts as a gap.
__device__ __forceinline__ unsigned agree_on_start(unsigned* gate, Timer& timer) {
    if (atomicAdd(gate, 1u) == gridDim.x - 1)
        atomicExch(gate + 1, (timer.read() + 2 * LEAD_NANOSECONDS) & ~(LEAD_NANOSECONDS - 1) | 1);
    unsigned arrived = timer.now, start;
    while (!(start = *(volatile unsigned*)(gate + 1)))
        if (timer.read() - arrived > PATIENCE_NANOSECONDS) {
            timer.longest_step = PATIENCE_NANOSECONDS;
            return timer.now;
        }
    return start - 1;
}

// For each block, `blocks` gets its SM, its cycle count at the start, and its timer's longest step.
// For each burst and block, `timings` gets the cycles and nanoseconds from `skipped` to `length`.
extern "C" __global__ void __launch_bounds__(512)
bursts(unsigned* gate, int count, int period, int skipped, int length, unsigned long long* blocks,
       unsigned* timings, float* sink) {
    __shared__ volatile int ended;
    __shared__ unsigned start;
    Timer timer;
    if (threadIdx.x == 0) ended = 0, start = agree_on_start(gate, timer);
    __syncthreads();
    bool keeps_time = threadIdx.x < 32;
    unsigned long long first_cycles = 0;
    if (keeps_time) {
        timer.now = __shfl_sync(~0u, timer.now, 0);
        timer.wait_until(start);
        first_cycles = clock64();
    }
    MatrixWork work;
    for (int burst = 0; burst < count; burst++) {
        unsigned due = start + 8192 + burst * period;
        if (keeps_time) timer.wait_until(due);
        __syncthreads();
        if (keeps_time) {
            unsigned began = timer.wait_until(due + skipped), first = clock();
            unsigned finished = timer.wait_until(due + length), last = clock();
            ended = burst + 1;
            unsigned* mine = timings + 2 * (burst * gridDim.x + blockIdx.x);
            if (threadIdx.x == 0) mine[0] = last - first, mine[1] = finished - began;
        } else {
            while (!__any_sync(~0u, ended > burst)) work.round();
        }
    }
    if (threadIdx.x == 0) {
        unsigned sm;
        asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
        blocks += 3 * blockIdx.x;
        blocks[0] = sm, blocks[1] = first_cycles, blocks[2] = timer.longest_step;
    }
    // Never so in practice, but the compiler must keep the work.
    if (work.added_to(0) == 3.0f) *sink = 0;
}

// One thread that only reads the timer: enough work to raise the clock, and too little to heat the die.
extern "C" __global__ void watch(int nanoseconds, unsigned* longest_step) {
    Timer timer;
    timer.wait_until(timer.now + nanoseconds);
    *longest_step = timer.longest_step;
}
