__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
void f(torch::Tensor t, torch::Tensor b, int n) { float* x = t.data_ptr<float>(); mul<<<(n + 255) / 256, 256>>>(x,2,n); t += b; relu<<<(n + 255) / 256, 256>>>(x,n); }
