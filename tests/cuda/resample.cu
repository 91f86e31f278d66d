// A particle filter moves its particles, and then draws from them.
#include "demo.h"

__device__ float particle(const float* all, int which) { return all[which]; }

__global__ void drift(float* position, float by, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) position[i] += by;
}

__global__ void draw(const float* position, const int* parent, float* drawn, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) drawn[i] = particle(position, parent[i]);
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *position = noise<float>(n, -1, 1), *drawn = noise<float>(n, 0, 0);
    int* parent = noise<int>(n, 0, n - 1);
    drift<<<(n + 255) / 256, 256>>>(position, 0.1f, n);
    draw<<<(n + 255) / 256, 256>>>(position, parent, drawn, n);
    report(drawn, n);
}
