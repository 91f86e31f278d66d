__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
float maxof(const float* x, int n) { float m = 0; for (int i=0;i<n;i++) m = fmaxf(m,x[i]); return m; }
void f(int n) { float* x; cudaMallocManaged(&x,4*n); relu<<<(n + 255) / 256, 256>>>(x,n); cudaDeviceSynchronize(); mul<<<(n + 255) / 256, 256>>>(x,1.f/maxof(x,n),n); cudaDeviceSynchronize(); printf("%f",x[1]); }
