template <typename T, int B> __global__ void a(T* x, int n) { int i = blockIdx.x*B+threadIdx.x; if (i<n) x[i] *= T(2); }
template <typename T> __global__ void b(T* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] += 2; }
template <typename U, int BS>
void f(U* x, int n) { a<U,BS><<<(n+BS-1)/BS,BS>>>(x,n); b<U><<<(n+BS-1)/BS,BS>>>(x,n); }
