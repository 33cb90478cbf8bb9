/* The few driver declarations that the test programs need, so that they build without a CUDA toolkit. */
#pragma once
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t Address;
typedef void *Handle;

int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDevicePrimaryCtxRetain(Handle *context, int device);
int cuCtxSetCurrent(Handle context);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(Address *address, size_t bytes);
int cuMemAllocPitch_v2(Address *address, size_t *pitch, size_t width, size_t height, unsigned element);
int cuMemAllocHost_v2(void **pointer, size_t bytes);
int cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags);
int cuMemFree_v2(Address address);
int cuCtxCreate_v2(Handle *context, unsigned flags, int device);
int cuMemAllocManaged(Address *address, size_t bytes, unsigned flags);
int cuMemFreeHost(void *pointer);
int cuMemHostUnregister(void *pointer);
int cuMemAddressReserve(Address *address, size_t bytes, size_t alignment, Address hint, uint64_t flags);
int cuMemCreate(uint64_t *memory, size_t bytes, const void *properties, uint64_t flags);
int cuMemRetainAllocationHandle(uint64_t *memory, void *address);
int cuMemRelease(uint64_t memory);
int cuMemMap(Address address, size_t bytes, size_t offset, uint64_t memory, uint64_t flags);
int cuMemUnmap(Address address, size_t bytes);
int cuMemSetAccess(Address address, size_t bytes, const void *access, size_t count);
int cuPointerGetAttribute(void *value, int attribute, Address address);
int cuMemcpy(Address dst, Address src, size_t bytes);
int cuMemcpyHtoD_v2(Address dst, const void *src, size_t bytes);
int cuMemcpyDtoH_v2(void *dst, Address src, size_t bytes);
int cuMemcpyDtoH_v2_ptds(void *dst, Address src, size_t bytes);
int cuMemcpyDtoHAsync_v2(void *dst, Address src, size_t bytes, Handle stream);
int cuMemcpy2D_v2(const void *copy);
int cuMemsetD32_v2(Address address, unsigned value, size_t count);
int cuModuleLoadData(Handle *module, const void *image);
int cuModuleUnload(Handle module);
int cuModuleGetFunction(Handle *function, Handle module, const char *name);
int cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, Handle stream, void **parameters, void **extra);
int cuStreamCreate(Handle *stream, unsigned flags);
int cuStreamSynchronize(Handle stream);
int cuCtxGetCurrent(Handle *context);
int cuMemAllocAsync(Address *address, size_t bytes, Handle stream);
int cuMemFreeAsync(Address address, Handle stream);
int cuMemcpyHtoDAsync_v2(Address dst, const void *src, size_t bytes, Handle stream);
int cuMemsetD32Async(Address address, unsigned value, size_t count, Handle stream);
int cuEventCreate(Handle *event, unsigned flags);
int cuEventRecord(Handle event, Handle stream);
int cuStreamWaitEvent(Handle stream, Handle event, unsigned flags);
int cuStreamDestroy_v2(Handle stream);
int cuStreamBeginCapture_v2(Handle stream, int mode);
int cuStreamEndCapture(Handle stream, Handle *graph);
int cuGraphDestroy(Handle graph);
int cuGraphExecDestroy(Handle exec);
int cuGraphInstantiateWithFlags(Handle *exec, Handle graph, uint64_t flags);
int cuGraphLaunch(Handle exec, Handle stream);

#define CHECK(call)                                                                                                    \
    do {                                                                                                               \
        int code = (call);                                                                                             \
        if (code != 0) {                                                                                               \
            fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #call, code);                                   \
            exit(99);                                                                                                  \
        }                                                                                                              \
    } while (0)
