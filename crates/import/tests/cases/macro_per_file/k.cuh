__global__ void a(float* x, int n);
__global__ void b(float* x, int n);
