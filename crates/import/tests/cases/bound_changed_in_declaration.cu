__global__ void a(float*y,int w,int h){ int i = blockIdx.x * blockDim.x + threadIdx.x; int n=w; int q=(n*=h); if(i<n) y[i]+=1;}
void f(float* __restrict__ x, float* __restrict__ y, float* __restrict__ o, int n, int m, int w, int h) {
a<<<(w*h+255)/256,256>>>(x,w,h); a<<<(w*h+255)/256,256>>>(x,w,h);
}
