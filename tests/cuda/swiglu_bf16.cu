#include <cuda_bf16.h>

#include "demo.h"

typedef nv_bfloat16 floatX;
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define FOR_EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)

__global__ void silu_kernel(floatX* gate, int n) {
    FOR_EACH(i, n) {
        float g = (float)gate[i];
        gate[i] = (floatX)(g / (1.0f + expf(-g)));
    }
}

__global__ void multiply_kernel(floatX* out, const floatX* a, const floatX* b, int n) {
    FOR_EACH(j, n) { out[j] = __float2bfloat16(__bfloat162float(a[j]) * __bfloat162float(b[j])); }
}

void swiglu(floatX* __restrict__ out, floatX* __restrict__ gate, const floatX* __restrict__ up, int n) {
    silu_kernel<<<CEIL_DIV(n, 1024), 256>>>(gate, n);
    multiply_kernel<<<CEIL_DIV(n, 1024), 256>>>(out, gate, up, n);
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    floatX *gate = noise<floatX>(n, -3, 3), *up = noise<floatX>(n, -1, 1), *out = noise<floatX>(n, 0, 0);
    swiglu(out, gate, up, n);
    report(out, n);
    report(gate, n);
}
