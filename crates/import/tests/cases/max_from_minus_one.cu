__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
__global__ void red(const float* x, float* o, int n) { __shared__ float s[256]; int t = threadIdx.x; int i = blockIdx.x * blockDim.x + threadIdx.x; s[t] = i<n ? x[i] : -1.0f; __syncthreads(); for (int k=128;k>0;k>>=1) { if (t<k) s[t]=fmaxf(s[t],s[t+k]); __syncthreads(); } if (t==0) o[blockIdx.x]=s[0]; }
void f(float* __restrict__ x, float* __restrict__ o, int n) { mul<<<(n + 255) / 256, 256>>>(x,2,n); red<<<(n + 255) / 256, 256>>>(x,o,n); }
