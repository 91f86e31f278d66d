__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
void f(int n) { float* x; cudaMallocManaged(&x,n*4); mul<<<(n + 255) / 256, 256>>>(x,2,n); cudaDeviceSynchronize(); std::vector<float> snap(x, x+n); relu<<<(n + 255) / 256, 256>>>(x,n); use(snap); }
