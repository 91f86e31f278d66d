// The five kernels of `kernels/` in CUDA C, with the same parameters, so that one host launches both.

#include <cstddef>
#include <cstdint>

constexpr int TILE = 16;

extern "C" __global__ void vector_sum(const float* a, size_t a_len, const float* b, size_t, float* c) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < a_len) c[i] = a[i] + b[i];
}

extern "C" __global__ void tiled_product(const float* a, size_t, const float* b, size_t, float* c,
                                         size_t m, size_t k, size_t n) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    size_t x = threadIdx.x, y = threadIdx.y;
    size_t column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (size_t start = 0; start < k; start += TILE) {
        left[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
        right[y][x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int i = 0; i < TILE; i++) sum += left[y][i] * right[i][x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

extern "C" __global__ void histogram(const uint8_t* bytes, size_t len, uint32_t* bins) {
    __shared__ uint32_t counts[256];
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < len; i += size_t(gridDim.x) * 256)
        atomicAdd(&counts[bytes[i]], 1);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], counts[threadIdx.x]);
}

extern "C" __global__ void warp_sum(const float* x, size_t len, float* total) {
    float sum = 0;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < len; i += gridDim.x * blockDim.x) sum += x[i];
    for (int delta = 16; delta > 0; delta /= 2) sum += __shfl_down_sync(~0u, sum, delta);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

__device__ uint32_t rotate(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

// One block of SHA-256, as FIPS 180-4 defines it.
__device__ __forceinline__ void compress(uint32_t (&state)[8], uint32_t (&w)[16]) {
    constexpr uint32_t K[64] = {
        0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
        0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
        0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
        0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
        0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
        0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
        0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
        0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
    };
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
#pragma unroll
    for (int i = 0; i < 64; i++) {
        if (i >= 16) {
            uint32_t early = w[(i - 15) % 16], late = w[(i - 2) % 16];
            w[i % 16] += (rotate(early, 7) ^ rotate(early, 18) ^ early >> 3) + w[(i - 7) % 16] +
                         (rotate(late, 17) ^ rotate(late, 19) ^ late >> 10);
        }
        uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + K[i] + w[i % 16];
        uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
        h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

extern "C" __global__ void sha256(const uint8_t* messages, size_t len, uint8_t* digests) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= len) return;
    uint32_t state[8] = {
        0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
    };
    uint32_t message[16], padding[16] = {0x80000000};
    padding[15] = 512;
#pragma unroll
    for (int word = 0; word < 16; word++) {
        const uint8_t* at = messages + 64 * i + 4 * word;
        message[word] = uint32_t(at[0]) << 24 | at[1] << 16 | at[2] << 8 | at[3];
    }
    compress(state, message);
    compress(state, padding);
#pragma unroll
    for (int byte = 0; byte < 32; byte++) digests[32 * i + byte] = state[byte / 4] >> (24 - 8 * (byte % 4));
}
