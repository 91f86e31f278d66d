namespace k { struct P { float x; }; __global__ void a(P* p, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) p[i].x *= 2; } __global__ void b(P* p, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) p[i].x += 2; } }
void f(k::P* x, int n) { k::a<<<(n + 255) / 256, 256>>>(x,n); k::b<<<(n + 255) / 256, 256>>>(x,n); }
