__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
float g_lr; float get_lr() { return g_lr; }
void f(float* x, int n) { mul<<<(n + 255) / 256, 256>>>(x, get_lr(), n); g_lr *= 0.5f; relu<<<(n + 255) / 256, 256>>>(x, n); }
