// As much of CUDA as lets a plain kernel run on the host.
#include <unistd.h>

#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <math.h>
#include <vector>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math_constants.h>
#else
#include <setjmp.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One block runs at a time.
#define __shared__ static

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

#define KFUSE_VECTORS(name, T)                                               \
    struct name##2 { T x, y; };                                              \
    struct name##3 { T x, y, z; };                                           \
    struct name##4 { T x, y, z, w; };                                        \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }               \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }       \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
KFUSE_VECTORS(float, float)
KFUSE_VECTORS(double, double)
KFUSE_VECTORS(int, int)
KFUSE_VECTORS(uint, unsigned)
KFUSE_VECTORS(uchar, unsigned char)

#ifdef __FLT16_MAX__
typedef _Float16 __half, half;
inline float __half2float(half x) { return x; }
inline half __float2half(float x) { return x; }
inline half __float2half_rn(float x) { return x; }
inline half __hadd(half a, half b) { return a + b; }
inline half __hsub(half a, half b) { return a - b; }
inline half __hmul(half a, half b) { return a * b; }
#endif

template <class To, class From> To kfuse_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
struct __nv_bfloat16 {
    uint16_t bits;
    __nv_bfloat16() = default;
    __nv_bfloat16(float x) {
        uint32_t wide = kfuse_bits<uint32_t>(x);
        bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
    operator float() const { return kfuse_bits<float>(uint32_t(bits) << 16); }
};
typedef __nv_bfloat16 nv_bfloat16;
inline float __bfloat162float(nv_bfloat16 x) { return x; }
inline nv_bfloat16 __float2bfloat16(float x) { return x; }

#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf
#define __powf powf
#define __fmaf_rn fmaf
#define __float_as_int kfuse_bits<int, float>
#define __float_as_uint kfuse_bits<unsigned, float>
#define __int_as_float kfuse_bits<float, int>
#define __uint_as_float kfuse_bits<float, unsigned>
#define CUDART_INF_F INFINITY
#define CUDART_PI_F 3.14159265f
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float normcdff(float x) { return erfcf(-x * 0.70710678f) / 2; }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a ? b : a; }
template <class T> T __ldg(const T* from) { return *from; }

#define KFUSE_ATOMIC(name, value) \
    template <class T, class U> T name(T* to, U given) { T old = *to, b = given; *to = value; return old; }
KFUSE_ATOMIC(atomicAdd, old + b)
KFUSE_ATOMIC(atomicMax, max(old, b))
KFUSE_ATOMIC(atomicMin, min(old, b))
template <class T> T atomicCAS(T* to, T expected, T value) {
    T old = *to;
    if (old == expected) *to = value;
    return old;
}

namespace kfuse {
// A thread that must wait for others has a stack of its own, and gives way at each barrier.
struct Thread {
    jmp_buf resume;
    bool is_started, is_live;
    uint64_t offered;
};
struct Barrier { unsigned live, arrived, round; };
static Thread threads[1024];
static Barrier warps[32], block;
static jmp_buf scheduler;
static unsigned current;
static void (*body)(void*);
static void* closure;

inline void give_way() {
    if (!_setjmp(threads[current].resume)) _longjmp(scheduler, 1);
}
inline void wait(Barrier& barrier) {
    unsigned round = barrier.round;
    for (barrier.arrived++; barrier.round == round && barrier.arrived < barrier.live;) give_way();
    if (barrier.round == round) barrier = {barrier.live, 0, round + 1};
}
inline void thread_main() {
    for (;; give_way()) {
        body(closure);
        threads[current].is_live = false, block.live--, warps[current / 32].live--;
    }
}
inline void resume(Thread& thread) {
    if (_setjmp(scheduler)) return;
    if (thread.is_started) _longjmp(thread.resume, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(context.uc_stack.ss_size = 1 << 16);
    makecontext(&context, thread_main, 0);
    thread.is_started = true;
    setcontext(&context);
}
template <class T> T exchange(T value, unsigned lane) {
    memcpy(&threads[current].offered, &value, sizeof value);
    wait(warps[current / 32]);
    if (lane < 32) memcpy(&value, &threads[current / 32 * 32 + lane].offered, sizeof value);
    wait(warps[current / 32]);
    return value;
}
inline dim3 place(size_t index, dim3 in) { return dim3(index % in.x, index / in.x % in.y, index / in.x / in.y); }

template <class F> void run_grid(dim3 grid, dim3 size, bool cooperates, F kernel) {
    gridDim = grid, blockDim = size, closure = &kernel, body = [](void* it) { (*(F*)it)(); };
    unsigned count = size.x * size.y * size.z;
    for (size_t index = 0; index < size_t(grid.x) * grid.y * grid.z; index++) {
        blockIdx = place(index, grid), block = {cooperates ? count : 0};
        for (current = 0; current < count; current++) {
            threadIdx = place(current, size);
            if (cooperates) threads[current].is_live = true, warps[current / 32] = {current % 32 + 1};
            else kernel();
        }
        for (current = 0; block.live; current = (current + 1) % count)
            if (threads[current].is_live) threadIdx = place(current, size), resume(threads[current]);
    }
}
}  // namespace kfuse

inline void __syncthreads() { kfuse::wait(kfuse::block); }
inline void __syncwarp(unsigned = 0) { kfuse::wait(kfuse::warps[kfuse::current / 32]); }
template <class T> T __shfl_sync(unsigned, T x, int lane) { return kfuse::exchange(x, lane % 32); }
template <class T> T __shfl_down_sync(unsigned, T x, int by) { return kfuse::exchange(x, kfuse::current % 32 + by); }
template <class T> T __shfl_xor_sync(unsigned, T x, int by) { return kfuse::exchange(x, kfuse::current % 32 ^ by); }
#endif
