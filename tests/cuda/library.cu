// A library function, whose callers may pass any pointers.
#include "demo.h"

__global__ void subtract_mean(float* out, const float* in, const float* mean, int n, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] - mean[i / width];
}

__global__ void apply_gain(float* out, const float* gain, int n, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] *= gain[i % width];
}

struct Layer {
    float *mean, *gain;
    int rows, width;

    void forward(float* out, const float* in) const {
        int n = rows * width;
        subtract_mean<<<(n + 255) / 256, 256>>>(out, in, mean, n, width);
        apply_gain<<<(n + 255) / 256, 256>>>(out, gain, n, width);
    }
};

int main(int, char** argv) {
    int rows = atoi(argv[2]), width = atoi(argv[3]);
    Layer layer{noise<float>(rows, -1, 1), noise<float>(width, 0, 2), rows, width};
    float *in = noise<float>(rows * width, -1, 1), *out = noise<float>(rows * width, 0, 0);
    layer.forward(out, in);
    report(out, rows * width);
}
