__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
struct L { float *x; int n; int steps; void f(); };
void L::f() { mul<<<(n + 255) / 256, 256>>>(x, 2, n); steps++; relu<<<(n + 255) / 256, 256>>>(x, n); }
