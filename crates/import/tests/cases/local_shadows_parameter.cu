__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
__global__ void a(float*x,float s,int n){int i = blockIdx.x * blockDim.x + threadIdx.x; if(i<n){ float v=x[i]*s; float s=v*v; x[i]=s;}}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
a<<<(n + 255) / 256, 256>>>(x,3.f,n); mul<<<(n + 255) / 256, 256>>>(x, 2.f, n);
}
