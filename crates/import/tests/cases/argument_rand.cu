__global__ void addk(const float* in, float* out, float k, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] + k; }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
void f(float* x, int n) { mul<<<(n + 255) / 256, 256>>>(x, rand(), n); float b = rand(); addk<<<(n + 255) / 256, 256>>>(x, x, b, n); }
