__global__ void scale(const float* in, float* out, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] * s; }
__global__ void addk(const float* in, float* out, float k, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] + k; }
void f(float* __restrict__ a, float* __restrict__ c, float* h, int n) { float* t; auto dump = [&]() { cudaMemcpy(h,t,n*4,cudaMemcpyDeviceToHost); }; cudaMalloc(&t,n*4); scale<<<(n + 255) / 256, 256>>>(a,t,2,n); addk<<<(n + 255) / 256, 256>>>(t,c,1,n); dump(); }
