__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__device__ int gid() { return blockIdx.x*blockDim.x+threadIdx.x; }
__global__ void a(float* x, int n) { if (gid()<n) x[gid()] = gid() - n/2; }
void f(float* x, int n) { a<<<(n + 255) / 256, 256>>>(x,n); relu<<<(n + 255) / 256, 256>>>(x,n); }
