__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
__global__ void a(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] = x[i] - __half2float(__float2half(x[i])); }
void f(float* __restrict__ x, int n) { a<<<(n + 255) / 256, 256>>>(x,n); mul<<<(n + 255) / 256, 256>>>(x,2048,n); }
