/* A driver that does nothing, for the benchmark and for tests of the shim alone. It lacks most functions, has one
 * that is newer than the shim, and counts the questions that it is asked. With OLD it has no kernel queries. */
#include "driver.h"
#include <errno.h>
#include <signal.h>

static int queries;
int nullQueries(void) { return queries; }

#ifdef NO_DEVICE
int cuInit(unsigned) { return 100; }
#else
int cuInit(unsigned flags) { return errno = ENOTTY, (int)flags; }
#endif
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuNewerThanTheShim(int value) { return value + 1; }
int cuCtxSynchronize(void) { return getenv("NULL_DRIVER_DIES") ? raise(SIGKILL) : 0; }
int cuStreamSynchronize(Handle) { return 0; }
int cuMemAlloc_v2(Address *address, size_t) { return *address = 0x7000000000, 0; }
int cuMemHostRegister_v2(void *, size_t, unsigned) { return 0; }
int cuMemFree_v2(Address) { return 0; }
int cuMemcpy(Address, Address, size_t) { return 0; }
int cuMemcpyDtoHAsync_v2(void *, Address, size_t, Handle) { return 0; }
int cuMemcpyBatchAsync_v2(Address *, Address *, size_t *, size_t, void *, size_t *, size_t, Handle) { return 0; }
int cuMemcpy2D_v2(const void *) { return 1; }
int cuModuleLoadData(Handle *module, const void *) { return *module = (Handle)0x1000, 0; }

/* Stands for another thread, which runs once the module's handle is free and before this call returns. */
void (*nullAfterUnload)(void);
int cuModuleUnload(Handle) { return nullAfterUnload ? nullAfterUnload(), 0 : 0; }

/* Every kernel has the same handle, and as many 8-byte parameters as its name's last digit says. */
static const char *kernel_name;
int cuModuleGetFunction(Handle *function, Handle, const char *name) {
    kernel_name = name;
    return *function = (Handle)0x2000, 0;
}
int cuLaunchKernel(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void **,
                   void **) {
    return 0;
}

/* Calls back into the program, which may call the driver again. */
int cuLaunchHostFunc(Handle, void (*callback)(void *), void *data) { return callback(data), 0; }

#ifndef OLD
int cuFuncGetName(const char **name, Handle) {
    if (getenv("NULL_DRIVER_SIGNALS")) raise(SIGUSR1);
    return queries++, *name = kernel_name, 0;
}
int cuFuncGetParamInfo(Handle, size_t index, size_t *offset, size_t *size) {
    queries++, *offset = 8 * index, *size = 8;
    return index >= (size_t)(kernel_name[strlen(kernel_name) - 1] - '0');
}

/* Device memory is everything from 0x7000000000 to 0x7fffffffff. */
int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, Address address) {
    queries++;
    for (unsigned index = 0; index < count && address >> 36 == 7; index++) {
        if (attributes[index] == 2) *(unsigned *)values[index] = 2;
        if (attributes[index] == 11) *(Address *)values[index] = address & ~0xfffffull;
        if (attributes[index] == 12) *(size_t *)values[index] = 1 << 20;
    }
    return 0;
}
#endif

int cuGetProcAddress_v2(const char *name, void **function, int, uint64_t, int *) {
    *function = !strcmp(name, "cuGetProcAddress")     ? (void *)cuGetProcAddress_v2
                : !strcmp(name, "cuInit")             ? (void *)cuInit
                : !strcmp(name, "cuNewerThanTheShim") ? (void *)cuNewerThanTheShim
                : !strcmp(name, "cuMemGetInfo")       ? (void *)abs /* lies in another library */
                                                      : NULL;
    return 0;
}
