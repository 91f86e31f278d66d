__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
__global__ void a(float*x,float*y,float*o,int n){int i = blockIdx.x * blockDim.x + threadIdx.x; if(i<n){ y[i]=0.9f*y[i]+x[i]; o[i]-=y[i];}}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
mul<<<(n + 255) / 256, 256>>>(x, 2.f, n); a<<<(n + 255) / 256, 256>>>(x,y,o,n);
}
