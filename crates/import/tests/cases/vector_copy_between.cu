__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
void f(thrust::device_vector<float>& d, thrust::host_vector<float>& h, int n) { float* x = thrust::raw_pointer_cast(d.data()); mul<<<(n + 255) / 256, 256>>>(x,2,n); h = d; relu<<<(n + 255) / 256, 256>>>(x,n); }
