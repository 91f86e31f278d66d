template <typename T> __global__ void a(T* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] *= T(2); }
template <typename T> __global__ void b(T* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] += 2; }
void f(float* x, int n) { using real = float; a<real><<<(n + 255) / 256, 256>>>(x,n); b<real><<<(n + 255) / 256, 256>>>(x,n); }
