__global__ void a(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] = (x[i] * 48271LL) % 2147483647; }
void f(int* x, int n) { a<<<(n + 255) / 256, 256>>>(x,n); a<<<(n + 255) / 256, 256>>>(x,n); }
