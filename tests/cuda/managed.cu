// The host pins a boundary value in unified memory.
#include "demo.h"

__global__ void charge(float* voltage, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) voltage[i] = 0.001f * i;
}

__global__ void leak(float* voltage, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) voltage[i] *= 0.9f;
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float* voltage;
    cudaMallocManaged(&voltage, n * sizeof(float));
    charge<<<(n + 255) / 256, 256>>>(voltage, n);
    cudaDeviceSynchronize();
    voltage[0] = 5.0f;
    leak<<<(n + 255) / 256, 256>>>(voltage, n);
    report(voltage, n);
}
