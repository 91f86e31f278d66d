// The flat operations by CUB's transform, reduction, scan and histogram.

#include <cuda_fp16.h>
#include <thrust/iterator/zip_iterator.h>

#include <cub/device/device_histogram.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_transform.cuh>
#include <string>

template <class T>
struct Product {
    template <class Pair>
    __host__ __device__ float operator()(const Pair& pair) const {
        return float(T(thrust::get<0>(pair))) * float(T(thrust::get<1>(pair)));
    }
};

// The arrays are the three inputs, the output, and scratch of at least 4 MiB.
template <class T>
cudaError_t run(const std::string& op, void** arrays, float alpha, float add, size_t n, cudaStream_t stream) {
    T **typed = reinterpret_cast<T**>(arrays);
    T *a = typed[0], *b = typed[1], *c = typed[2], *out = typed[3];
    using cub::DeviceTransform;
    using cuda::std::make_tuple;
    if (op == "add") {
        auto f = [] __host__ __device__(T a, T b) { return T(float(a) + float(b)); };
        return DeviceTransform::Transform(make_tuple(a, b), out, n, f, stream);
    } else if (op == "fma") {
        auto f = [] __host__ __device__(T a, T b, T c) { return T(float(a) * float(b) + float(c)); };
        return DeviceTransform::Transform(make_tuple(a, b, c), out, n, f, stream);
    } else if (op == "scaled_add_relu") {
        auto f = [=] __host__ __device__(T a, T b) { return T(fmaxf(alpha * float(a) + float(b), 0.0f)); };
        return DeviceTransform::Transform(make_tuple(a, b), out, n, f, stream);
    } else if (op == "add_scale") {
        auto f = [=] __host__ __device__(T a) { return T((float(a) + add) * alpha); };
        return DeviceTransform::Transform(make_tuple(a), out, n, f, stream);
    }
    size_t scratch_bytes = 4 << 20;
    return cub::DeviceReduce::TransformReduce(arrays[4], scratch_bytes, thrust::make_zip_iterator(a, b),
                                              static_cast<float*>(arrays[3]), unsigned(n),
                                              cuda::std::plus<>{}, Product<T>{}, 0.0f, stream);
}

extern "C" int launch(const char* op, const char* precision, bool, void** arrays, const float* numbers,
                      size_t n, cudaStream_t stream) {
    size_t scratch_bytes = 4 << 20;
    if (std::string(op) == "cumsum") {
        return cub::DeviceScan::InclusiveSum(arrays[4], scratch_bytes, static_cast<float*>(arrays[0]),
                                             static_cast<float*>(arrays[3]), unsigned(n), stream);
    } else if (std::string(op) == "histogram") {
        return cub::DeviceHistogram::HistogramEven(arrays[4], scratch_bytes, static_cast<uint8_t*>(arrays[0]),
                                                   static_cast<int*>(arrays[3]), 257, 0, 256, int(n), stream);
    }
    auto chosen = std::string(precision) == "f32" ? run<float> : run<__half>;
    return chosen(op, arrays, numbers[0], numbers[1], n, stream);
}
