__global__ void scale(const float* in, float* out, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] * s; }
__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
void f(int n) { float *a = nullptr, *b = nullptr; alloc(a,n); alloc(b,n); scale<<<(n + 255) / 256, 256>>>(a,b,2,n); relu<<<(n + 255) / 256, 256>>>(b,n); use(b); }
