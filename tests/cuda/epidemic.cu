// Cells that hold nobody are skipped.
#include "demo.h"

__global__ void infect(float* sick, float* well, const int* people, float contact, int cells) {
    int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= cells) return;
    if (people[c] == 0) return;
    float caught = contact * sick[c] * well[c] / people[c];
    well[c] -= caught;
    sick[c] += caught;
}

__global__ void recover(float* sick, float* immune, float rate, int cells) {
    int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= cells) return;
    float healed = rate * sick[c];
    sick[c] -= healed;
    immune[c] += healed;
}

int main(int, char** argv) {
    int cells = atoi(argv[1]), day = 0;
    float *sick = noise<float>(cells, 0, 1), *well = noise<float>(cells, 0, 5), *immune = noise<float>(cells, 0, 0);
    int* people = noise<int>(cells, 0, 9);
    while (day++ < 5) {
        infect<<<cells / 256 + 1, 256>>>(sick, well, people, 0.3f, cells);
        cudaDeviceSynchronize();
        recover<<<cells / 256 + 1, 256>>>(sick, immune, 0.1f, cells);
        cudaDeviceSynchronize();
    }
    report(sick, cells);
    report(immune, cells);
}
