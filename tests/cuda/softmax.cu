#include "demo.h"

__global__ void exponentiate(float* x, float* total, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        x[i] = expf(x[i]);
        atomicAdd(total, x[i]);
    }
}

__global__ void divide(float* x, const float* total, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] /= total[0];
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *x = noise<float>(n, -2, 2), *total = noise<float>(1, 0, 0);
    exponentiate<<<(n + 255) / 256, 256>>>(x, total, n);
    divide<<<(n + 255) / 256, 256>>>(x, total, n);
    report(x, n);
}
