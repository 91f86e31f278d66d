#ifdef USE_DOUBLE
typedef double real;
#else
typedef float real;
#endif
__global__ void a(const real* x, real* t, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) t[i] = x[i]*2; }
__global__ void b(const real* t, real* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] = t[i]+1; }
void f(real* x, int n) { real* t; cudaMalloc(&t,n*sizeof(real)); a<<<(n + 255) / 256, 256>>>(x,t,n); b<<<(n + 255) / 256, 256>>>(t,x,n); cudaFree(t); }
