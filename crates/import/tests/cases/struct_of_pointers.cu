struct P { float *x, *v; };
__global__ void kick(P p, float dt, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) p.v[i] += dt; }
__global__ void drift(P p, float dt, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) p.x[i] += p.v[i]*dt; }
void f(P p, int n) { kick<<<(n + 255) / 256, 256>>>(p,.1f,n); drift<<<(n + 255) / 256, 256>>>(p,.1f,n); }
