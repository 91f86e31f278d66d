__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void a(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] *= ((i * 2654435761u) >> 16) / 65536.f; }
void f(float* __restrict__ x, int n) { a<<<(n + 255) / 256, 256>>>(x,n); relu<<<(n + 255) / 256, 256>>>(x,n); }
