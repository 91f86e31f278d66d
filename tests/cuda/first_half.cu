#include "demo.h"

template <class T>
__global__ void shift(T* x, T by, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) x[i] += by;
}

template <class T>
__global__ void squash(T* x, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) x[i] = tanh(x[i]);
}

int main(int, char** argv) {
    int n = atoi(argv[1]);
    float* gates = noise<float>(n, -2, 2);
    shift<<<64, 256>>>(gates, 1.0f, n);
    squash<<<64, 256>>>(gates, n / 2);
    report(gates, n);
}
