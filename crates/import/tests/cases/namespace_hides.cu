__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
namespace k { constexpr float G = 2; __global__ void a(float* p, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) p[i] *= G; } }
namespace m { constexpr float G = 3; 
void f(float* x, int n) { k::a<<<(n + 255) / 256, 256>>>(x,n); relu<<<(n + 255) / 256, 256>>>(x,n); } }
