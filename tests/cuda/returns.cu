#include "demo.h"

__global__ void logarithm(const float* price, float* level, int days) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t < days) level[t] = logf(price[t]);
}

__global__ void difference(const float* level, float* change, int days) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t < days) change[t] = t == 0 ? 0.0f : level[t] - level[t - 1];
}

int main(int, char** argv) {
    int days = atoi(argv[1]);
    float *price = noise<float>(days, 90, 110), *level = noise<float>(days, 0, 0), *change = noise<float>(days, 0, 0);
    logarithm<<<(days + 255) / 256, 256>>>(price, level, days);
    difference<<<(days + 255) / 256, 256>>>(level, change, days);
    report(change, days);
}
