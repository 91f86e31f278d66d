#include "demo.h"

const int BLOCK = 256;

__global__ void squared_error(const float* guess, const float* truth, float* error, int n) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) {
        float gap = guess[i] - truth[i];
        error[i] = gap * gap;
    }
}

__global__ void block_sum(const float* terms, float* total, int n) {
    __shared__ float partial[BLOCK];
    int tid = threadIdx.x, i = blockIdx.x * BLOCK + tid;
    partial[tid] = i < n ? terms[i] : 0.0f;
    __syncthreads();
    for (int s = BLOCK / 2; s > 0; s >>= 1) {
        if (tid < s) partial[tid] += partial[tid + s];
        __syncthreads();
    }
    if (tid == 0) atomicAdd(total, partial[0]);
}

int main(int, char** argv) {
    int n = atoi(argv[1]), blocks = (n + BLOCK - 1) / BLOCK;
    float *guess = noise<float>(n, 0, 1), *truth = noise<float>(n, 0, 1), *error, *loss;
    cudaMalloc(&error, n * sizeof(float));
    cudaMalloc(&loss, sizeof(float));
    squared_error<<<blocks, BLOCK>>>(guess, truth, error, n);
    cudaMemset(loss, 0, sizeof(float));
    block_sum<<<blocks, BLOCK>>>(error, loss, n);
    report(loss, 1);
}
