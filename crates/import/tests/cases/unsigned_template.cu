template <unsigned M> __global__ void a(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] = x[i] % M; }
__global__ void b(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] += 1; }
void f(int* x, int n) { a<10><<<(n + 255) / 256, 256>>>(x,n); b<<<(n + 255) / 256, 256>>>(x,n); }
