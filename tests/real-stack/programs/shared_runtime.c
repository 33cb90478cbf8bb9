// As static_runtime.cu, without the kernel, for runtimes that have no compiler here.
#include <stdio.h>

int cudaRuntimeGetVersion(int *version);
int cudaGetDeviceCount(int *devices);
int cudaMalloc(void **out, size_t bytes);
int cudaDeviceSynchronize(void);
const char *cudaGetErrorName(int error);

int main(void) {
    int version = 0, devices = 0;
    void *out = NULL;
    cudaRuntimeGetVersion(&version);
    printf("runtime %d\n", version);
    printf("count: %s\n", cudaGetErrorName(cudaGetDeviceCount(&devices)));
    printf("malloc: %s\n", cudaGetErrorName(cudaMalloc(&out, 128)));
    return cudaDeviceSynchronize();
}
