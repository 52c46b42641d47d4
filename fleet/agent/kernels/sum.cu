// A float32 sum whose last bits depend on the order in which blocks add their parts.
extern "C" __global__ void racing_sum(const float* inputs, int input, float* sums, int slot) {
    __shared__ float part[256];
    part[threadIdx.x] = inputs[(input * gridDim.x + blockIdx.x) * 256 + threadIdx.x];
    for (int half = 128; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(sums + slot, part[0]);
}
