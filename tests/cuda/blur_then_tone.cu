// A stencil can start a chain, since nothing in the chain writes what it reads.
#include "demo.h"

__global__ void blur_row(const float* src, float* dst, int w, int h) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h) return;
    float total = 0;
#pragma unroll
    for (int dx = -1; dx <= 1; ++dx) total += src[y * w + min(max(x + dx, 0), w - 1)];
    dst[y * w + x] = total / 3;
}

__global__ void tone(float* image, int pixels, float contrast) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pixels) image[i] = __saturatef((image[i] - 0.5f) * contrast + 0.5f);
}

int main(int, char** argv) {
    int w = atoi(argv[2]), h = atoi(argv[3]);
    float *src = noise<float>(w * h, 0, 1), *dst = noise<float>(w * h, 0, 0);
    const dim3 block(32, 8), grid((w + 31) / 32, (h + 7) / 8);
    blur_row<<<grid, block>>>(src, dst, w, h);
    tone<<<(w * h + 255) / 256, 256>>>(dst, w * h, 1.5f);
    report(dst, w * h);
}
