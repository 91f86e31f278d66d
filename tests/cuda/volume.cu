// Cools a volume by its height, and then lets it radiate.
#include "demo.h"

#define AT(i, j, k) ((k) * nx * ny + (j) * nx + (i))

__global__ void lapse(float* t, float per_level, int nx, int ny, int nz) {
    int i = threadIdx.x + blockIdx.x * blockDim.x;
    int j = threadIdx.y + blockIdx.y * blockDim.y;
    int k = threadIdx.z + blockIdx.z * blockDim.z;
    if (i < nx && j < ny && k < nz) t[AT(i, j, k)] -= per_level * k;
}

__global__ void radiate(float* t, const float* emissivity, int nx, int ny, int nz) {
    int i = threadIdx.x + blockIdx.x * blockDim.x;
    int j = threadIdx.y + blockIdx.y * blockDim.y;
    int k = threadIdx.z + blockIdx.z * blockDim.z;
    if (i >= nx || j >= ny || k >= nz) return;
    float& here = t[AT(i, j, k)];
    here -= 1e-3f * emissivity[AT(i, j, k)] * here * here;
}

int main(int, char** argv) {
    int nx = atoi(argv[2]), ny = atoi(argv[3]), nz = atoi(argv[4]);
    float *t = noise<float>(nx * ny * nz, 20, 30), *emissivity = noise<float>(nx * ny * nz, 0, 1);
    dim3 block(32, 4, 2);
    dim3 grid((nx + block.x - 1) / block.x, (ny + block.y - 1) / block.y, (nz + block.z - 1) / block.z);
    lapse<<<grid, block>>>(t, 0.6f, nx, ny, nz);
    radiate<<<grid, block>>>(t, emissivity, nx, ny, nz);
    report(t, nx * ny * nz);
}
