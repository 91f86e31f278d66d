__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
void f(float* x, int n) { float s = 2; float& r = s; mul<<<(n + 255) / 256, 256>>>(x, r, n); s = 3; relu<<<(n + 255) / 256, 256>>>(x, n); }
