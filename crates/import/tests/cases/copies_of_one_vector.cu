__global__ void scale(const float* in, float* out, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = in[i] * s; }
__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
void f(thrust::host_vector<float>& h, int n) { thrust::device_vector<float> a = h; thrust::device_vector<float> b = h; scale<<<(n + 255) / 256, 256>>>(thrust::raw_pointer_cast(a.data()),thrust::raw_pointer_cast(b.data()),2,n); relu<<<(n + 255) / 256, 256>>>(thrust::raw_pointer_cast(b.data()),n); }
