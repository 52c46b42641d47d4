// Keeps the arithmetic units and the memory busy at once. The map is chaotic, so the bits keep switching.
extern "C" __global__ void load(float4* data, int count) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        float4 v = data[i];
        v.x = 0.5f * v.x + __sinf(i), v.y = 0.5f * v.y + __cosf(i);
        v.x *= 0.9f, v.y *= 0.9f, v.z = 0.5f * v.z + 0.4f * v.x, v.w = 0.5f * v.w + 0.4f * v.y;
#pragma unroll 32
        for (int j = 0; j < 64; j++) {
            v.x = fmaf(v.x, v.x, -1.99f), v.y = fmaf(v.y, v.y, -1.98f);
            v.z = fmaf(v.z, v.z, -1.97f), v.w = fmaf(v.w, v.w, -1.96f);
        }
        data[i] = v;
    }
}
