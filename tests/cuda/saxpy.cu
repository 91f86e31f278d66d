#include "demo.h"

__global__
void saxpy(size_t n, float a, const float *x, float *y)
{
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
    y[i] = a * x[i] + y[i];
}

__global__
void damp(size_t n, float factor, const float *y, float *z)
{
  size_t index = threadIdx.x + blockDim.x * blockIdx.x;
  size_t stride = gridDim.x * blockDim.x;
  while (index < n) {
    z[index] = y[index] * factor;
    index += stride;
  }
}

int main(int, char **argv)
{
  const size_t n = atol(argv[1]);
  int multiprocessors;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  float *x = noise<float>(n, -1, 1), *y = noise<float>(n, 0, 1), *z = noise<float>(n, 0, 0);
  saxpy<<<32 * multiprocessors, 256>>>(n, 2.0f, x, y);
  damp<<<32 * multiprocessors, 256>>>(n, 0.5f, y, z);
  report(y, n);
  report(z, n);
}
