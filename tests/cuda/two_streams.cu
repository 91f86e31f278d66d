#include "demo.h"

__global__ void invert(unsigned char* pixels, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) pixels[i] = 255 - pixels[i];
}

__global__ void posterize(unsigned char* pixels, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) pixels[i] &= 0xe0;
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    unsigned char* pixels = noise<unsigned char>(n, 0, 255);
    cudaStream_t streams[2];
    for (int s = 0; s < 2; s++) cudaStreamCreate(&streams[s]);
    invert<<<(n + 255) / 256, 256, 0, streams[0]>>>(pixels, n);
    cudaStreamSynchronize(streams[0]);
    posterize<<<(n + 255) / 256, 256, 0, streams[1]>>>(pixels, n);
    report(pixels, n);
}
