// The sum is needed again later, so the merge must still store it.
#include "demo.h"

__global__ void add(const float* a, const float* b, float* sum, int n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}

__global__ void leaky(const float* in, float* out, int n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        if (in[i] > 0) {
            out[i] = in[i];
        } else {
            out[i] = 0.01 * in[i];
        }
    }
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *a = noise<float>(n, -1, 1), *b = noise<float>(n, -1, 1), *sum, *out;
    cudaMalloc(&sum, n * sizeof(float));
    cudaMalloc(&out, n * sizeof(float));
    add<<<(n + 1023) / 1024, 1024>>>(a, b, sum, n);
    leaky<<<(n + 255) / 256, 256>>>(sum, out, n);
    report(out, n);
    report(sum, n);
}
