__global__ void scale(const float* in, float* out, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] * s; }
__global__ void addk(const float* in, float* out, float k, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] + k; }
extern "C" {
void f(float* a, float* b, float* c, int n) { scale<<<(n + 255) / 256, 256>>>(a,b,2,n); addk<<<(n + 255) / 256, 256>>>(b,c,1,n); }
}
