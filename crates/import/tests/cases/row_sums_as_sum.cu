__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void rowsum(const float* x, float* o, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; float v = i<n ? x[i] : 0; for (int k=16;k>0;k/=2) v += __shfl_down_sync(0xffffffff,v,k); if (threadIdx.x%32==0) atomicAdd(&o[i/128], v); }
void f(float* __restrict__ x, float* __restrict__ o, int n) { relu<<<(n + 255) / 256, 256>>>(x,n); rowsum<<<(n + 255) / 256, 256>>>(x,o,n); }
