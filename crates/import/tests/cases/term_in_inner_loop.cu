__global__ void mul(float* x, float s, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] *= s; }
__global__ void red(float*x,float*o,int n){__shared__ float s[256]; int t = threadIdx.x; float v=0; for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x){ for(int k=0;k<3;k++) v+=x[i]; } s[t]=v; __syncthreads(); for (int k = blockDim.x / 2; k > 0; k >>= 1) { if (t < k) s[t] += s[t + k]; __syncthreads(); } if(t==0) atomicAdd(o,s[0]);}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
mul<<<(n + 255) / 256, 256>>>(x, 2.f, n); red<<<32,256>>>(x,o,n);
}
