#include "demo.h"

template <typename T>
__device__ T bounded(T value, T low, T high) {
    if (value < low) return low;
    if (value > high) return high;
    return value;
}

template <typename T>
__global__ void affine_kernel(T* __restrict__ out, const T* __restrict__ in, T gain, T offset, int64_t size) {
    const int64_t idx = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (idx < size) out[idx] = in[idx] * gain + offset;
}

template <typename scalar_t, int LIMIT>
__global__ void limit_kernel(scalar_t* values, int64_t size) {
    const int64_t idx = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (idx < size) values[idx] = bounded(values[idx], scalar_t(0), scalar_t(LIMIT));
}

template <typename T>
void relu6_of_affine(T* out, const T* in, int64_t size, cudaStream_t stream) {
    constexpr int kThreads = 256;
    const int blocks = (size + kThreads - 1) / kThreads;
    affine_kernel<T><<<blocks, kThreads, 0, stream>>>(out, in, T(3), T(1), size);
    limit_kernel<T, 6><<<blocks, kThreads, 0, stream>>>(out, size);
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *a = noise<float>(n, -2, 2), *b = noise<float>(n, 0, 0);
    double *c = noise<double>(n, -2, 2), *d = noise<double>(n, 0, 0);
    relu6_of_affine(b, a, n, 0);
    relu6_of_affine(d, c, n, 0);
    report(b, n);
    report(d, n);
}
