// The study's kernels in CUDA C: one element for each thread, with the same arithmetic as the Rust ones.

#include <cuda_fp16.h>

#include <string>

constexpr unsigned THREADS = 256;

#define INDEX (blockIdx.x * size_t(blockDim.x) + threadIdx.x)
#define ELEMENTWISE(name, value)                                                            \
    template <class T>                                                                      \
    __global__ void name(const T* a, const T* b, const T* c, float alpha, T* out, size_t n) { \
        size_t i = INDEX;                                                                   \
        if (i < n) out[i] = T(value);                                                       \
    }

__device__ float rectified(float x) { return x < 0.0f ? 0.0f : x; }

ELEMENTWISE(add, float(a[i]) + float(b[i]))
ELEMENTWISE(copy, a[i])
ELEMENTWISE(multiply, float(a[i]) * float(b[i]))
ELEMENTWISE(scale, alpha * float(a[i]))
ELEMENTWISE(rectify, rectified(a[i]))
ELEMENTWISE(fused_fma, fmaf(a[i], b[i], c[i]))
ELEMENTWISE(fused_scaled_add_relu, rectified(T(float(T(alpha * float(a[i]))) + float(b[i]))))

template <class T, class Sum, bool IS_FUSED, bool BY_BLOCK>
__global__ void sum(const T* a, const T* b, Sum* total, size_t n) {
    size_t i = INDEX;
    Sum term = Sum(i >= n ? T(0.0f) : IS_FUSED ? T(float(a[i]) * float(b[i])) : a[i]);
    if constexpr (BY_BLOCK) {
        __shared__ Sum sums[THREADS];
        sums[threadIdx.x] = term;
        __syncthreads();
        for (unsigned step = blockDim.x / 2; step > 0; step /= 2) {
            if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
            __syncthreads();
        }
        if (threadIdx.x == 0) atomicAdd(total, sums[0]);
    } else if (i < n) {
        atomicAdd(total, term);
    }
}

#define LAUNCH <<<(n + THREADS - 1) / THREADS, THREADS, 0, stream>>>

template <class T, class Sum, bool BY_BLOCK>
void dot(bool is_fused, T* a, T* b, T* products, Sum* total, size_t n, cudaStream_t stream) {
    cudaMemsetAsync(total, 0, sizeof(Sum), stream);
    if (is_fused) return sum<T, Sum, true, BY_BLOCK> LAUNCH(a, b, total, n);
    multiply LAUNCH(a, b, a, 0.0f, products, n);
    sum<T, Sum, false, BY_BLOCK> LAUNCH(products, products, total, n);
}

// The arrays are the three inputs, the output, and two temporaries.
template <class T, class Sum>
void run(const std::string& op, bool is_fused, void** arrays, float alpha, size_t n, cudaStream_t stream) {
    T **typed = reinterpret_cast<T**>(arrays);
    T *a = typed[0], *b = typed[1], *c = typed[2], *out = typed[3], *first = typed[4], *second = typed[5];
    Sum* total = static_cast<Sum*>(arrays[3]);
    if (op == "atomic") {
        dot<T, Sum, false>(is_fused, a, b, first, total, n, stream);
    } else if (op == "block") {
        dot<T, Sum, true>(is_fused, a, b, first, total, n, stream);
    } else if (is_fused) {
        auto kernel = op == "add" ? add<T> : op == "fma" ? fused_fma<T> : fused_scaled_add_relu<T>;
        kernel LAUNCH(a, b, c, alpha, out, n);
    } else if (op == "add") {
        add LAUNCH(a, b, c, alpha, first, n);
        copy LAUNCH(first, b, c, alpha, out, n);
    } else if (op == "fma") {
        multiply LAUNCH(a, b, c, alpha, first, n);
        add LAUNCH(first, c, c, alpha, out, n);
    } else {
        scale LAUNCH(a, b, c, alpha, first, n);
        add LAUNCH(first, b, c, alpha, second, n);
        rectify LAUNCH(second, b, c, alpha, out, n);
    }
}

extern "C" int launch(const char* op, const char* precision, bool is_fused, void** arrays,
                      const float* numbers, size_t n, cudaStream_t stream) {
    std::string type = precision;
    auto chosen = type == "f32" ? run<float, float> : type == "f16" ? run<__half, __half> : run<__half, float>;
    chosen(op, is_fused, arrays, numbers[0], n, stream);
    return cudaGetLastError();
}
