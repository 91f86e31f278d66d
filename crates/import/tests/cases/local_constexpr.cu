__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
template <int K> __global__ void a(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] *= K; }
void f(float* x, int n) { constexpr int K2 = 4; a<K2><<<(n + 255) / 256, 256>>>(x,n); relu<<<(n + 255) / 256, 256>>>(x,n); }
