// What the programs here share: inputs, and a line of output for each array.
#pragma once
#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CUDA_CHECK(call)                                                    \
    do {                                                                    \
        cudaError_t status = (call);                                        \
        if (status != cudaSuccess) {                                        \
            fprintf(stderr, "%s\n", cudaGetErrorString(status));            \
            exit(1);                                                        \
        }                                                                   \
    } while (0)

// A new array on the GPU, of values from `low` to `high`.
template <typename T>
T* noise(size_t count, float low, float high) {
    std::vector<T> values(count);
    for (size_t i = 0; i < count; i++) values[i] = T(low + (high - low) * (rand() % 1000) / 1000.0f);
    T* array;
    CUDA_CHECK(cudaMalloc(&array, count * sizeof(T)));
    CUDA_CHECK(cudaMemcpy(array, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    return array;
}

// Prints a sum that depends on each value and on its place.
template <typename T>
void report(const T* array, size_t count) {
    std::vector<T> values(count);
    CUDA_CHECK(cudaMemcpy(values.data(), array, count * sizeof(T), cudaMemcpyDeviceToHost));
    double total = 0;
    for (size_t i = 0; i < count; i++) total += std::fabs(float(values[i])) * (1 + i % 7);
    printf("%.9g\n", total);
}
