// Damped springs, stepped by the semi-implicit Euler method.
#include "demo.h"

static __global__ void force(float* f, const float* x, const float* v, float k, unsigned n) {
    unsigned p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p < n) f[p] = -k * x[p] - 0.1f * v[p];
}

static __global__ void advance(float* value, const float* rate, float dt, unsigned n) {
    unsigned p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p < n) value[p] += dt * rate[p];
}

int main(int, char** argv) {
    unsigned n = atoi(argv[1]);
    float *x = noise<float>(n, -1, 1), *v = noise<float>(n, 0, 0), *f;
    cudaMalloc(&f, n * sizeof *f);
    const float dt = 0.01f;
    for (int step = 0; step < 20; ++step) {
        unsigned blocks = (n + 511) / 512;
        force<<<blocks, 512>>>(f, x, v, 4.0f, n);
        advance<<<blocks, 512>>>(v, f, dt, n);
        advance<<<blocks, 512>>>(x, v, dt, n);
    }
    report(x, n);
    report(v, n);
}
