#include "demo.h"
#include "quantize.cuh"

int main(int, char** argv) {
    const uint32_t n = atoi(argv[1]);
    auto* x = noise<float>(n, -3, 3);
    auto* peak = noise<float>(1, 3, 3);
    float* y = nullptr;
    int8_t* q = nullptr;
    cudaMalloc(&y, n * sizeof(float));
    cudaMalloc(&q, n);
    const auto blocks = (n + 255u) / 256u;
    quant::normalize<<<blocks, 256>>>(x, y, peak, n);
    quant::scale<<<blocks, 256>>>(y, q, n);
    report(q, n);
    cudaFree(y);
}
