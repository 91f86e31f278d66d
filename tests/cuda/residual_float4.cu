#include "demo.h"

__global__ void residual(float* out, const float* a, const float* b, int quads) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < quads) {
        float4 p = reinterpret_cast<const float4*>(a)[i];
        float4 q = reinterpret_cast<const float4*>(b)[i];
        reinterpret_cast<float4*>(out)[i] = make_float4(p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w);
    }
}

__global__ void rescale(float4* data, float by, int quads) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < quads) {
        float4 v = data[i];
        v.x *= by;
        v.y *= by;
        v.z *= by;
        v.w *= by;
        data[i] = v;
    }
}

int main(int, char** argv) {
    int n = atoi(argv[1]), quads = n / 4;
    float *a = noise<float>(n, -1, 1), *b = noise<float>(n, -1, 1), *out = noise<float>(n, 0, 0);
    residual<<<(quads + 127) / 128, 128>>>(out, a, b, quads);
    rescale<<<(quads + 127) / 128, 128>>>((float4*)out, 0.7f, quads);
    report(out, n);
}
