__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void a(int n, float* x) { int i; i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] *= 2; }
void f(float* x, int n) { a<<<(n + 255) / 256, 256>>>(n,x); relu<<<(n + 255) / 256, 256>>>(x,n); }
