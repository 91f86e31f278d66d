#include "demo.h"

__global__ void add_bias(float* data, const float* bias, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] += bias[i];
}

__global__ void relu(float* data, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] = fmaxf(data[i], 0.0f);
}

int main(int argc, char** argv) {
    int n = atoi(argv[1]);
    float* data = noise<float>(n, -1, 1);
    float* bias = noise<float>(n, -1, 1);
    add_bias<<<(n + 255) / 256, 256>>>(data, bias, n);
    relu<<<(n + 255) / 256, 256>>>(data, n);
    report(data, n);
}
