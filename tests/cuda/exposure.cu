// The expected loss of a book of loans.
#include "demo.h"

extern "C" __global__ void loan_loss(int n, const float* amount, const float* chance, float recovery, float* loss) {
    const int k = blockIdx.x * blockDim.x + threadIdx.x;
    if (k < n) loss[k] = amount[k] * chance[k] * (1.f - recovery);
}

extern "C" __global__ void accumulate(int n, const float* loss, float* total) {
    float own = 0.f;
    for (int k = blockIdx.x * blockDim.x + threadIdx.x; k < n; k += blockDim.x * gridDim.x) own += loss[k];
    atomicAdd(total, own);
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *amount = noise<float>(n, 1, 9), *chance = noise<float>(n, 0, 0.1), *total = noise<float>(1, 0, 0), *loss;
    cudaMalloc(&loss, n * 4);
    loan_loss<<<(n + 255) / 256, 256>>>(n, amount, chance, 0.4f, loss);
    accumulate<<<512, 256>>>(n, loss, total);
    report(total, 1);
}
