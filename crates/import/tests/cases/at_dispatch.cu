template <typename scalar_t> __global__ void a(scalar_t* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] *= 2; }
template <typename scalar_t> __global__ void b(scalar_t* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i<n) x[i] += 2; }
void f(torch::Tensor x) { int n = x.numel();
 AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", ([&] {
  a<scalar_t><<<(n + 255) / 256, 256>>>(x.data_ptr<scalar_t>(), n);
  b<scalar_t><<<(n + 255) / 256, 256>>>(x.data_ptr<scalar_t>(), n); })); }
