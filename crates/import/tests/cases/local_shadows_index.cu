__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
__global__ void a(float*x,int n){int i = blockIdx.x * blockDim.x + threadIdx.x; if(i<n){ int j=i; int i=3; x[j]+=i;}}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
mul<<<(n + 255) / 256, 256>>>(x, 2.f, n); a<<<(n + 255) / 256, 256>>>(x,n);
}
