__global__ void cp(const float* in, float* out, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] + 1.f; }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }

void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
float*a,*b; cudaMalloc(&a,4*n); cudaMalloc(&b,4*n); for(int k=0;k<m;k++){ cp<<<(n + 255) / 256, 256>>>(a,b,n); mul<<<(n + 255) / 256, 256>>>(b,2.f,n); std::swap(a,b);} cudaMemcpy(x,a,4*n,cudaMemcpyDefault);
}
