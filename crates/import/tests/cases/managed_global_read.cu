__managed__ float data[1024];
__global__ void a(int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) data[i] *= 2; }
__global__ void b(int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) data[i] += 2; }
void f(int n) { a<<<(n + 255) / 256, 256>>>(n); cudaDeviceSynchronize(); printf("%f", data[0]); b<<<(n + 255) / 256, 256>>>(n); }
