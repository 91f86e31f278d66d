__managed__ float c;
__global__ void a(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] *= c; }
void f(float* x, int n) { c = 2; a<<<(n + 255) / 256, 256>>>(x,n); cudaDeviceSynchronize(); c = 3; a<<<(n + 255) / 256, 256>>>(x,n); }
