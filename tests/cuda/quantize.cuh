#pragma once
#include <cstdint>

namespace quant {

inline constexpr int kLevels = 127;

__global__ void normalize(const float* __restrict__ x, float* __restrict__ y, const float* __restrict__ peak, uint32_t n) {
    const auto i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = __ldg(&x[i]) / *peak;
}

__global__ void scale(const float* __restrict__ y, int8_t* __restrict__ q, uint32_t n) {
    const auto i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) q[i] = static_cast<int8_t>(fminf(fmaxf(roundf(y[i] * kLevels), -kLevels), kLevels));
}

}  // namespace quant
