__global__ void relu(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = fmaxf(x[i], 0.f); }
__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
int divUp(int a, int b) { return (a % b != 0) ? (a / b + 1) : (a / b); }
void f(float* x, int n) { mul<<<divUp(n,256),256>>>(x,2,n); relu<<<divUp(n,256),256>>>(x,n); }
