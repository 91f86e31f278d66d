#include <cuda_fp16.h>

#include "demo.h"

__global__ void bias_columns(half* out, const half* in, const half* bias, int total, int channels) {
    int i = threadIdx.x + blockIdx.x * blockDim.x;
    if (i >= total) {
        return;
    }
    out[i] = __hadd(in[i], bias[i % channels]);
}

__global__ void gelu(half* out, const half* in, int total) {
    int i = threadIdx.x + blockIdx.x * blockDim.x;
    if (i >= total) {
        return;
    }
    float x = __half2float(in[i]);
    out[i] = __float2half(0.5f * x * (1.0f + tanhf(0.79788456f * (x + 0.044715f * x * x * x))));
}

int main(int, char** argv) {
    int tokens = atoi(argv[2]), channels = atoi(argv[3]), total = tokens * channels;
    half *in = noise<half>(total, -3, 3), *bias = noise<half>(channels, -1, 1), *biased, *out;
    cudaMalloc(&biased, total * sizeof(half));
    cudaMalloc(&out, total * sizeof(half));
    int blocks = (int)ceil(total / 256.0);
    bias_columns<<<blocks, 256>>>(biased, in, bias, total, channels);
    gelu<<<blocks, 256>>>(out, biased, total);
    report(out, total);
}
