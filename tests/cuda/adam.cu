#include "demo.h"

namespace optim {

__global__ void first_moment(float* m, const float* grad, float beta, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) m[i] = beta * m[i] + (1 - beta) * grad[i];
}

__global__ void second_moment(float* v, const float* grad, float beta, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) v[i] = beta * fabsf(v[i]) + (1 - beta) * grad[i] * grad[i];
}

__global__ void update(float* weight, const float* m, const float* v, float rate, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) weight[i] -= rate * m[i] / (sqrtf(v[i]) + 1e-8f);
}

}  // namespace optim

int main(int, char** argv) {
    long n = atol(argv[1]);
    float *weight = noise<float>(n, -1, 1), *grad = noise<float>(n, -1, 1);
    float *m = noise<float>(n, 0, 0), *v = noise<float>(n, 0, 0);
    cudaStream_t stream;
    CUDA_CHECK(cudaStreamCreate(&stream));
    dim3 threads(256), blocks((n + threads.x - 1) / threads.x);
    optim::first_moment<<<blocks, threads, 0, stream>>>(m, grad, 0.9f, n);
    cudaError_t error = cudaGetLastError();
    if (error != cudaSuccess) {
        printf("launch failed: %s\n", cudaGetErrorString(error));
        return 1;
    }
    optim::second_moment<<<blocks, threads, 0, stream>>>(v, grad, 0.999f, n);
    CUDA_CHECK(cudaPeekAtLastError());
    optim::update<<<blocks, threads, 0, stream>>>(weight, m, v, 1e-3f, n);
    CUDA_CHECK(cudaStreamSynchronize(stream));
    report(weight, n);
    report(m, n);
    report(v, n);
}
