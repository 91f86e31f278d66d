__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void red(const float* x, float* o, int n) { __shared__ float s[256]; int t = threadIdx.x; int i = blockIdx.x * blockDim.x + threadIdx.x; s[t] = i<n ? x[i] : 0; __syncthreads(); for (int k=1;k<256;k<<=1) { float v = t>=k ? s[t-k] : 0; __syncthreads(); s[t]+=v; __syncthreads(); } if (i<n) o[i]=s[t]; }
void f(float* __restrict__ x, float* __restrict__ o, int n) { relu<<<(n + 255) / 256, 256>>>(x,n); red<<<(n + 255) / 256, 256>>>(x,o,n); }
