#define K 2.0f
__global__ void a(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] *= K; }
#undef K
#define K 3.0f
__global__ void b(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] += K; }
void f(float* x, int n) { a<<<(n + 255) / 256, 256>>>(x,n); b<<<(n + 255) / 256, 256>>>(x,n); }
