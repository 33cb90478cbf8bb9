// An ordinary runtime program that reports each result, and exits with that of the last call.
#include <cstdio>

__global__ void fill(int *out) { out[threadIdx.x] = threadIdx.x; }

int main() {
    int version = 0, devices = 0, *out = nullptr;
    cudaRuntimeGetVersion(&version);
    printf("runtime %d\n", version);
    printf("count: %s\n", cudaGetErrorName(cudaGetDeviceCount(&devices)));
    printf("malloc: %s\n", cudaGetErrorName(cudaMalloc(&out, 128)));
    fill<<<1, 32>>>(out);
    return cudaDeviceSynchronize();
}
