__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
void f(torch::Tensor x) { int n = x.numel();
 mul<<<(n+255)/256,256,0,at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), 2.f, n);
 relu<<<(n+255)/256,256,0,at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), n); }
