// Turns a colour picture into black and white.
#include "demo.h"

#define TILE 16

__global__ void toGray(const unsigned char* rgb, float* gray, int width, int height) {
    const int col = blockIdx.x * TILE + threadIdx.x;
    const int row = blockIdx.y * TILE + threadIdx.y;
    if (col >= width || row >= height) return;
    const int pixel = row * width + col;
    gray[pixel] = 0.299f * rgb[3 * pixel] + 0.587f * rgb[3 * pixel + 1] + 0.114f * rgb[3 * pixel + 2];
}

__global__ void binarize(const float* gray, unsigned char* mask, int width, int height, float level) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) {
        mask[y * width + x] = gray[y * width + x] > level ? 255 : 0;
    }
}

int main(int, char** argv) {
    int width = atoi(argv[2]), height = atoi(argv[3]);
    unsigned char* d_rgb = noise<unsigned char>(3 * width * height, 0, 255);
    unsigned char* d_mask;
    float* d_gray;
    cudaMalloc(&d_gray, width * height * sizeof(float));
    cudaMalloc((void**)&d_mask, width * height);
    dim3 block(TILE, TILE);
    dim3 grid((width + TILE - 1) / TILE, (height + TILE - 1) / TILE);
    toGray<<<grid, block>>>(d_rgb, d_gray, width, height);
    binarize<<<grid, block>>>(d_gray, d_mask, width, height, 127.5f);
    report(d_mask, width * height);
    cudaFree(d_gray);
}
