#include "demo.h"

__global__ void halve(float* c, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < n && j < n) c[i * n + j] *= 0.5f;
}

__global__ void add_transpose(const float* c, float* s, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < n && j < n) s[i * n + j] = c[i * n + j] + c[j * n + i];
}

int main(int, char** argv) {
    int n = atoi(argv[2]);
    float *covariance = noise<float>(n * n, -1, 1), *symmetric = noise<float>(n * n, 0, 0);
    dim3 block(16, 16), grid((n + 15) / 16, (n + 15) / 16);
    halve<<<grid, block>>>(covariance, n);
    add_transpose<<<grid, block>>>(covariance, symmetric, n);
    report(symmetric, n * n);
}
