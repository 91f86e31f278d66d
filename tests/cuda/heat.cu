// Two sweeps of the heat equation in each step, there and back.
#include "demo.h"

__global__ void sweep(const float* from, float* to, int w, int h) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= w - 1 || y >= h - 1) return;
    int at = y * w + x;
    to[at] = 0.25f * (from[at - 1] + from[at + 1] + from[at - w] + from[at + w]);
}

int main(int, char** argv) {
    int w = atoi(argv[2]), h = atoi(argv[3]);
    float *a = noise<float>(w * h, 0, 100), *b = noise<float>(w * h, 0, 0);
    dim3 block(32, 8), grid((w + 31) / 32, (h + 7) / 8);
    for (int step = 0; step < 10; step++) {
        sweep<<<grid, block>>>(a, b, w, h);
        sweep<<<grid, block>>>(b, a, w, h);
    }
    report(a, w * h);
}
