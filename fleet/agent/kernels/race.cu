// Blocks do equal work, then race for tickets from one counter.

// Volatile, so that the compiler neither drops the chain in threads that store nothing nor moves it.
__device__ __forceinline__ float chain(float x, int length, float factor, float addend) {
    for (int i = 0; i < length; i++)
        asm volatile("fma.rn.f32 %0, %0, %1, %2;" : "+f"(x) : "f"(factor), "f"(addend));
    return x;
}

extern "C" __global__ void race(int* counters, int counter, int launch, int burn, int delay,
                                int* tickets, int* sms, float* results) {
    float x = chain(1.0f + (threadIdx.x & 7), burn, 1.0000001f, 1e-6f);
    x = chain(x, delay, 0.9999999f, 1e-7f);
    if (threadIdx.x != 0) return;
    int ticket = atomicAdd(counters + counter, 1);
    int sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    // Read after the race. A block whose ID has changed leaves its own slot at zero, which `tally` counts.
    unsigned block;
    asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(block));
    if (block >= gridDim.x) return;
    tickets[(size_t)launch * gridDim.x + block] = ticket + 1;
    sms[(size_t)launch * gridDim.x + block] = sm;
    results[block] = x;
}

// One thread for each block of each launch. `totals` holds the count of faults, then the sum of tickets
// for each block, the sum of tickets for each SM id, and the number of blocks on each SM id.
extern "C" __global__ void tally(const int* tickets, const int* sms, int* seen, int blocks, int launches,
                                 int sm_ids, unsigned long long* totals) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= (size_t)blocks * launches) return;
    int block = i % blocks, ticket = tickets[i] - 1, sm = sms[i];
    if (ticket < 0 || ticket >= blocks || sm >= sm_ids || atomicExch(seen + (i - block) + ticket, 1)) {
        atomicAdd(totals, 1ull);
        return;
    }
    atomicAdd(totals + 1 + block, (unsigned long long)ticket);
    atomicAdd(totals + 1 + blocks + sm, (unsigned long long)ticket);
    atomicAdd(totals + 1 + blocks + sm_ids + sm, 1ull);
}

// SM ids need not be contiguous, so their bound may exceed the number of SMs.
extern "C" __global__ void sm_id_bound(unsigned* bound) { asm("mov.u32 %0, %%nsmid;" : "=r"(*bound)); }
