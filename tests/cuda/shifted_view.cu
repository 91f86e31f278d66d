#include "demo.h"

__global__ void grow(float* wealth, float rate, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) wealth[i] *= 1 + rate;
}

__global__ void tax(const float* wealth, float* due, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) due[i] = 0.01f * wealth[i];
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *wealth = noise<float>(n + 1, 0, 100), *due = noise<float>(n, 0, 0);
    float* next_year = wealth + 1;
    grow<<<(n + 255) / 256, 256>>>(wealth, 0.05f, n);
    tax<<<(n + 255) / 256, 256>>>(next_year, due, n);
    report(due, n);
}
