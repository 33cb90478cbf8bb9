/* A driver that does nothing but hand out new addresses and handles. A kernel has as many 8-byte parameters as its
 * name's last digit says. */
#include "../driver.h"

static _Atomic Address next_address = 0x7f0000000000, next_handle = 0x555500000000;
static Handle new_handle(void) { return (Handle)(next_handle += 64); }
static Address new_address(size_t bytes) {
    size_t rounded = (bytes + 511) & ~511ul;
    return (next_address += rounded) - rounded;
}

static const Handle CONTEXT = (Handle)0x555400000000;
int cuInit(unsigned) { return 0; }
int cuDevicePrimaryCtxRetain(Handle *context, int) { return *context = CONTEXT, 0; }
int cuCtxSetCurrent(Handle) { return 0; }
int cuCtxGetCurrent(Handle *context) { return *context = CONTEXT, 0; }
int cuCtxSynchronize(void) { return 0; }

int cuMemAlloc_v2(Address *address, size_t bytes) { return *address = new_address(bytes), 0; }
int cuMemAllocAsync(Address *address, size_t bytes, Handle) { return *address = new_address(bytes), 0; }
int cuMemAllocHost_v2(void **pointer, size_t bytes) { return *pointer = malloc(bytes), 0; }
int cuMemFree_v2(Address) { return 0; }
int cuMemFreeAsync(Address, Handle) { return 0; }
int cuMemcpyHtoDAsync_v2(Address, const void *, size_t, Handle) { return 0; }
int cuMemcpyDtoHAsync_v2(void *, Address, size_t, Handle) { return 0; }
int cuMemsetD32Async(Address, unsigned, size_t, Handle) { return 0; }

int cuStreamCreate(Handle *stream, unsigned) { return *stream = new_handle(), 0; }
int cuStreamSynchronize(Handle) { return 0; }
int cuStreamWaitEvent(Handle, Handle, unsigned) { return 0; }
int cuEventCreate(Handle *event, unsigned) { return *event = new_handle(), 0; }
int cuEventRecord(Handle, Handle) { return 0; }

int cuModuleLoadData(Handle *module, const void *) { return *module = new_handle(), 0; }
int cuModuleUnload(Handle) { return 0; }
int cuModuleGetFunction(Handle *function, Handle, const char *name) { return *function = strdup(name), 0; }
int cuFuncGetName(const char **name, Handle function) { return *name = function, 0; }
int cuFuncGetParamInfo(Handle function, size_t index, size_t *offset, size_t *size) {
    const char *name = function;
    *offset = 8 * index, *size = 8;
    return index >= (size_t)(name[strlen(name) - 1] - '0');
}
int cuLaunchKernel(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void **,
                   void **) {
    return 0;
}
