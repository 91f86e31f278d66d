// Prices European calls, and weighs them by the position in each.
#include "demo.h"

#define RATE 0.02f
#define SQUARE(x) ((x) * (x))
constexpr float kVolatility = 0.3f;

__device__ __forceinline__ float cumulative(float d) { return 0.5f * (1.0f + erff(d * 0.70710678f)); }

__global__ void moneyness(const float* spot, const float* strike, const float* years, float* d1, int count) {
    int option = blockDim.x * blockIdx.x + threadIdx.x;
    if (option >= count) return;
    float drift = (RATE + 0.5f * SQUARE(kVolatility)) * years[option];
    d1[option] = (__logf(fabsf(spot[option] / strike[option])) + drift) / (kVolatility * sqrtf(fabsf(years[option])));
}

__global__ void price(const float* spot, const float* strike, const float* years, const float* d1, float* call, int count) {
    int option = blockDim.x * blockIdx.x + threadIdx.x;
    if (option >= count) return;
    float t = fabsf(years[option]), d2 = d1[option] - kVolatility * sqrtf(t);
    call[option] = spot[option] * cumulative(d1[option]) - strike[option] * __expf(-RATE * t) * cumulative(d2);
}

__global__ void weigh(float* value, const float* position, int count) {
    int option = blockDim.x * blockIdx.x + threadIdx.x;
    if (option < count) value[option] *= position[option];
}

int main(int, char** argv) {
    const int count = atoi(argv[1]), threads = 128, blocks = (count - 1) / threads + 1;
    float *spot = noise<float>(count, 80, 120), *strike = noise<float>(count, 90, 110);
    float *years = noise<float>(count, 0.1, 2), *position = noise<float>(count, -5, 5), *d1, *call;
    CUDA_CHECK(cudaMalloc(&d1, count * sizeof(float)));
    CUDA_CHECK(cudaMalloc(&call, count * sizeof(float)));
    moneyness<<<blocks, threads>>>(spot, strike, years, d1, count);
    CUDA_CHECK(cudaGetLastError());
    price<<<blocks, threads>>>(spot, strike, years, d1, call, count);
    CUDA_CHECK(cudaGetLastError());
    weigh<<<blocks, threads>>>(call, position, count);
    CUDA_CHECK(cudaDeviceSynchronize());
    report(call, count);
}
