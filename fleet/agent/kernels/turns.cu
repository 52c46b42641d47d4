// Holds every SM until a deadline, and logs when it ran. Work that shares the die shows as gaps.
// Launch one block of one thread for each SM, with all the shared memory that a block may have.

// The global timer moves in far smaller steps, and another process's turn is far longer.
#define GAP_NANOSECONDS 50000

struct Log {
    // The global timer at the first launch. All other times are microseconds since then.
    unsigned long long origin;
    // Launches that began before their deadline, and their blocks that did.
    unsigned launches, blocks;
    // How many unbroken stretches follow this header, each as its begin and end.
    unsigned count, unused;
};

__device__ __forceinline__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__device__ void note(Log* log, unsigned capacity, unsigned long long begin, unsigned long long end) {
    unsigned(*spans)[2] = (unsigned(*)[2])(log + 1);
    unsigned count = log->count, from = begin / 1000, to = end / 1000;
    if (count && from - spans[count - 1][1] <= GAP_NANOSECONDS / 1000) {
        spans[count - 1][1] = to;
    } else if (count < capacity) {
        spans[count][0] = from;
        spans[count][1] = to;
        log->count = count + 1;
    }
}

// A deadline of 0 only sets the origin.
extern "C" __global__ void turns(Log* log, unsigned capacity, unsigned deadline_microseconds) {
    bool keeps_log = blockIdx.x == 0;
    if (deadline_microseconds == 0) {
        if (keeps_log) log->origin = now();
        return;
    }
    unsigned long long origin = log->origin, deadline = deadline_microseconds * 1000ull;
    unsigned long long begin = now() - origin, last = begin;
    if (begin >= deadline) return;
    atomicAdd(&log->blocks, 1);
    if (keeps_log) log->launches++;
    for (unsigned long long time; (time = now() - origin) < deadline; last = time) {
        if (keeps_log && time - last > GAP_NANOSECONDS) {
            note(log, capacity, begin, last);
            begin = time;
        }
    }
    if (keeps_log) note(log, capacity, begin, last);
}
