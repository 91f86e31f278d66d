__global__ void scale(const float* in, float* out, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] * s; }
__global__ void addk(const float* in, float* out, float k, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] + k; }
void f(int n) { thrust::device_vector<float> a(n), b(n), c(n);
 scale<<<(n + 255) / 256, 256>>>(thrust::raw_pointer_cast(a.data()), thrust::raw_pointer_cast(b.data()), 2.f, n);
 addk<<<(n + 255) / 256, 256>>>(thrust::raw_pointer_cast(b.data()), thrust::raw_pointer_cast(c.data()), 1.f, n); }
