__global__ void cp(const float* in, float* out, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] + 1.f; }
__global__ void a(const float* __restrict__ x,float*y,int n){int i = blockIdx.x * blockDim.x + threadIdx.x; if(i<n) y[i]=__ldg(x+i);}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
float*t; cudaMalloc(&t,4*n); cp<<<(n + 255) / 256, 256>>>(x,t,n); a<<<(n + 255) / 256, 256>>>(t,y,n); cudaFree(t);
}
