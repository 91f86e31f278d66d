__global__ void scale(const float* in, float* out, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] * s; }
__managed__ float buf[1024];
__global__ void a(float* y, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) y[i] += buf[n-1-i]; }
void f(float* y, int n) { scale<<<(n + 255) / 256, 256>>>(y,buf,2,n); a<<<(n + 255) / 256, 256>>>(y,n); }
