/* What the programs of this folder share. `PROGRAM CASE faulty` has the fault, and `PROGRAM CASE` is its correct twin.
   The line at which a fault must be found ends in a comment with the name of its case. */
#pragma once
#include "../driver.h"
#include <pthread.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

int cuCtxDestroy_v2(Handle context);
int cuCtxEnablePeerAccess(Handle peer, unsigned flags);
int cuCtxDisablePeerAccess(Handle peer);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuEventElapsedTime(float *milliseconds, Handle start, Handle end);
int cuGraphExecUpdate_v2(Handle exec, Handle graph, void *result);
int cuIpcGetMemHandle(void *handle, Address address);
int cuMemcpyDtoDAsync_v2(Address dst, Address src, size_t bytes, Handle stream);
int cuStreamWriteValue32_v2(Handle stream, Address address, unsigned value, unsigned flags);

enum { BYTES = 1024, GRANULE = 2 << 20, GLOBAL = 0, RELAXED = 2 };

static bool faulty;
static Handle context, module, s, t; /* The streams are non-blocking. */
static Address a, b;                 /* Zeroed. */
static char host[BYTES];

static inline Address allocate(void) {
    Address made;
    CHECK(cuMemAlloc_v2(&made, BYTES));
    return made;
}

static inline Handle kernel(const char *name) {
    Handle found;
    CHECK(cuModuleGetFunction(&found, module, name));
    return found;
}

#define LAUNCH(name, on, in, out)                                                                                      \
    cuLaunchKernel(kernel(#name), 1, 1, 1, 32, 1, 1, 0, on, (void *[]){&(Address){in}, &(Address){out}}, NULL)

static inline Handle recorded(Handle on, unsigned flags) {
    Handle event;
    CHECK(cuEventCreate(&event, flags));
    cuEventRecord(event, on);
    return event;
}

static inline Handle primary(int device) {
    Handle made;
    CHECK(cuDevicePrimaryCtxRetain(&made, device));
    return made;
}

static inline void on_thread(void *(*body)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, NULL) || pthread_join(thread, NULL));
}

/* Ends the capture of `s`, and launches its graph twice, whatever fails. */
static inline void end_and_replay(void) {
    Handle graph = NULL, exec = NULL;
    cuStreamEndCapture(s, &graph);
    cuGraphInstantiateWithFlags(&exec, graph, 0);
    cuGraphLaunch(exec, s);
    cuGraphLaunch(exec, s);
}

static inline void set_up(const char *path) {
    static char ptx[16384];
    FILE *file = fopen(path, "r");
    CHECK(!file || !fread(ptx, 1, sizeof ptx - 1, file) || fclose(file));
    CHECK(cuInit(0));
    CHECK(cuCtxSetCurrent(context = primary(0)));
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuStreamCreate(&s, 1) || cuStreamCreate(&t, 1));
    CHECK(cuMemsetD32_v2(a = allocate(), 0, BYTES / 4) || cuMemsetD32_v2(b = allocate(), 0, BYTES / 4));
    CHECK(cuMemcpyDtoH_v2(host, a, BYTES));
}

static void (*chosen)(void);

#define CASE(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void offer_##name(int argc, char **argv) {                                     \
        if (argc > 1 && !strcmp(argv[1], #name)) chosen = name;                                                        \
    }                                                                                                                  \
    static void name(void)

int main(int argc, char **argv) {
    if (!chosen) return fprintf(stderr, "%s has no such case\n", argv[0]), 2;
    faulty = argc > 2;
    set_up("kernels.ptx");
    chosen();
    cuCtxSynchronize();
}
