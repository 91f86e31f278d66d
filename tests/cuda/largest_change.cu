// One step of relaxation towards a target, and the largest change that it made.
#include "demo.h"

__inline__ __device__ float warp_max(float v) {
    for (int offset = warpSize / 2; offset > 0; offset /= 2) v = fmaxf(v, __shfl_down_sync(0xffffffff, v, offset));
    return v;
}

__global__ void relax(float* u, const float* target, float* change, float omega, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        const float step = omega * (target[i] - u[i]);
        u[i] += step;
        change[i] = step;
    }
}

__global__ void largest(const float* change, float* result, int n) {
    float best = 0.0f;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        best = fmaxf(best, fabsf(change[i]));
    best = warp_max(best);
    if (threadIdx.x % warpSize == 0) atomicMax((int*)result, __float_as_int(best));
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *u = noise<float>(n, 0, 1), *target = noise<float>(n, 0, 2), *result = noise<float>(1, 0, 0), *change;
    cudaMalloc(&change, sizeof(float) * n);
    relax<<<1024, 256>>>(u, target, change, 0.8f, n);
    largest<<<1024, 256>>>(change, result, n);
    report(result, 1);
    report(u, n);
}
