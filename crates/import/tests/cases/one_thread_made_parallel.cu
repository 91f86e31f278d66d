__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
__global__ void a(float*y,float*o,int n){ for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) if(i>0) o[i]=o[i-1]+y[i];}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
mul<<<(n + 255) / 256, 256>>>(x, 2.f, n); a<<<1,1>>>(x,o,n);
}
