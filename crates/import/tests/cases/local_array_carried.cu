__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
__global__ void a(float*x,int n){float acc[1]={0}; for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x){ acc[0]+=x[i]; x[i]=acc[0];}}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
a<<<4,256>>>(x,n); mul<<<(n + 255) / 256, 256>>>(x, 2.f, n);
}
