// Reads the block ID, passes a placeholder instruction, and reads the ID again.
//
// The compiler knows that %ctaid never changes, so it would merge two inline reads into one. Each
// read is therefore a call through a pointer that it cannot see through, and ends in a real S2R.
// The callee stores what it read: a value that is returned instead comes through S2UR.

typedef void (*Reader)(unsigned*);
typedef unsigned (*Slot)(unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned);

__device__ __noinline__ void read_x(unsigned* seen) { *seen = blockIdx.x; }

// The positive control's second read: 0 in a grid of one row, as if the ID had been cleared.
__device__ __noinline__ void read_y(unsigned* seen) { *seen = blockIdx.y; }

// The calling convention passes arguments from R4 on, which puts the eighth in R11.
__device__ __noinline__ unsigned slot(
    unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned r11) {
#if __CUDA_ARCH__ >= 700  // Pascal has no such instruction, so it can be observed but not patched.
    asm volatile("nanosleep.u32 0x1d5;");
#endif
    return r11;
}

template <bool SHARED_LOAD>
__device__ __forceinline__ void observe(unsigned* seen, unsigned* counter, unsigned r11, int control) {
    __shared__ volatile unsigned word;
    Reader volatile first = read_x;
    Reader volatile second = control ? read_y : read_x;
    Slot volatile placeholder = slot;

    // The ID is under test, so it cannot also say where the result goes.
    unsigned* mine = seen + 3 * atomicAdd(counter, 1u);
    word = r11;
    first(mine);
    unsigned held = placeholder(0, 0, 0, 0, 0, 0, 0, r11);
    *(volatile unsigned*)(mine + 2) = SHARED_LOAD ? held & word : held;
    second(mine + 1);
}

extern "C" __global__ void observe_plain(unsigned* seen, unsigned* counter, unsigned r11, int control) {
    observe<false>(seen, counter, r11, control);
}

extern "C" __global__ void observe_after_load(unsigned* seen, unsigned* counter, unsigned r11, int control) {
    observe<true>(seen, counter, r11, control);
}
