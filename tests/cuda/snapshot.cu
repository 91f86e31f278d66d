#include "demo.h"

__global__ void decay(float* amount, float kept, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) amount[i] *= kept;
}

__global__ void refill(float* amount, float added, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) amount[i] += added;
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *amount = noise<float>(n, 0, 1), lowest;
    decay<<<(n + 255) / 256, 256>>>(amount, 0.5f, n);
    CUDA_CHECK(cudaMemcpy(&lowest, amount, sizeof(float), cudaMemcpyDeviceToHost));
    refill<<<(n + 255) / 256, 256>>>(amount, 0.25f, n);
    printf("%g\n", lowest);
    report(amount, n);
}
