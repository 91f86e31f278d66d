#include "k.cuh"
#include <cuda_fp16.h>
#define GAIN 2.0f
__global__ void a(float* x, int n) { int i = blockIdx.x*blockDim.x+threadIdx.x; if (i<n) x[i] *= GAIN; }
__global__ void b(float* x, int n) { int i = blockIdx.x*blockDim.x+threadIdx.x; if (i<n) x[i] = __half2float(__float2half(x[i])); }
