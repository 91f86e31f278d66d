__global__ void scale(const float* in, float* out, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] * s; }
__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
void f(float* __restrict__ d_const, float* __restrict__ d_delete, int n) { scale<<<(n + 255) / 256, 256>>>(d_const,d_delete,2,n); relu<<<(n + 255) / 256, 256>>>(d_delete,n); }
