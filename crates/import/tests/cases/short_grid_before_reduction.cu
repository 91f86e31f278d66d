__global__ void a(float*x,float*z,int n){int i = blockIdx.x * blockDim.x + threadIdx.x; if(i<n) z[i]=x[i]+1;}
__global__ void red(float*x,float*o,int n){__shared__ float s[256]; int t = threadIdx.x; int i = blockIdx.x * blockDim.x + threadIdx.x; s[t]=i<n?x[i]:0; __syncthreads(); for (int k = blockDim.x / 2; k > 0; k >>= 1) { if (t < k) s[t] += s[t + k]; __syncthreads(); } if(t==0) o[blockIdx.x]=s[0];}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
a<<<2,256>>>(x,y,1000); red<<<4,256>>>(y,o,512);
}
