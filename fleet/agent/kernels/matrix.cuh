// Ordinary matrix arithmetic, on operands that keep the bits switching.

__device__ __forceinline__ void multiply(float* sum, const unsigned* a, const unsigned* b) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
    for (int i = 0; i < 4; i++) sum[i] = fmaf(__uint_as_float(a[i]), __uint_as_float(b[0]), -sum[i]);
#endif
}

struct MatrixWork {
    unsigned halves[16];
    float sums[4][4] = {};

    __device__ __forceinline__ MatrixWork() {
        unsigned bits = threadIdx.x * 2654435761u + 12345;
        for (int i = 0; i < 16; i++) {
            bits = bits * 1664525u + 1013904223u, bits ^= bits >> 13;
            halves[i] = bits & 0x8fff8fffu | 0x30003000u;
        }
    }

    __device__ __forceinline__ void round() {
#pragma unroll
        for (int i = 0; i < 16; i++)
            multiply(sums[i % 4], halves + (i + i / 4) % 4 * 4, halves + (3 * i + 5) % 8 * 2);
    }

    __device__ __forceinline__ float added_to(float x) {
        for (int i = 0; i < 16; i++) x += sums[i / 4][i % 4];
        return x;
    }
};
