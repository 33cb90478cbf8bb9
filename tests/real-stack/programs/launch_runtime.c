/* Stands in for a static CUDA runtime, which launches nothing without a device. Each launch is a call that fails. */
int cuInit(unsigned flags);
int cuDeviceGet(int *device, int ordinal);

#define NOTHING(name) long name(void) { return 0; }
NOTHING(__cudaRegisterFatBinary)
NOTHING(__cudaRegisterFatBinaryEnd)
NOTHING(__cudaUnregisterFatBinary)
NOTHING(__cudaRegisterFunction)
NOTHING(__cudaInitModule)
NOTHING(__cudaPushCallConfiguration)
NOTHING(__cudaPopCallConfiguration)
NOTHING(__cudaGetKernel)

int __cudaLaunchKernel(void) {
    int device;
    return cuInit(0) + cuDeviceGet(&device, 99);
}
