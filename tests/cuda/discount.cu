/* Present values in double precision. The kernels come after their caller. */
#include "demo.h"

#define N (1 << 22)
#define THREADS 256

__global__ void factors(const double *years, double rate, double *factor);
__global__ void present(const double *cash, const double *factor, double *value);

int main(void)
{
	double *years = noise<double>(N, 0, 30), *cash = noise<double>(N, 0, 100), *factor, *value;

	cudaMalloc((void **)&factor, N * sizeof(double));
	cudaMalloc((void **)&value, N * sizeof(double));
	factors<<<N / THREADS, THREADS>>>(years, 0.03, factor);
	present<<<N / THREADS, THREADS>>>(cash, factor, value);
	report(value, N);
	return 0;
}

__global__ void factors(const double *years, double rate, double *factor)
{
	int i = blockIdx.x * THREADS + threadIdx.x;
	factor[i] = 1.0 / (1.0 + rate * years[i]);
}

__global__ void present(const double *cash, const double *factor, double *value)
{
	int i = blockIdx.x * THREADS + threadIdx.x;
	value[i] = cash[i] * factor[i];
}
