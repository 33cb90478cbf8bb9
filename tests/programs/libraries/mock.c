/* Stands in for the library that a macro names. It checks little, as the real ones do. */
#include "api.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"

#ifndef MAJOR
#define MAJOR 13
#endif

/* As malloc does, it gives out what was released last. */
static Handle spare;
static inline int make(Handle *object) {
    *object = spare ? spare : calloc(1, sizeof(Address));
    spare = NULL;
    return 0;
}
static inline int release(Handle object) { return spare = object, 0; }

#if defined(cublas)
int cublasCreate_v2(Handle *handle) {
    Address own;
    int version;
    *handle = NULL;
    if (cuInit(0)) return 1;
    /* A refusal that the library copes with, and a call of its own export. */
    cuDeviceGet(&version, 99);
    cublasGetVersion_v2(NULL, &version);
    if (cuMemAlloc_v2(&own, getenv("MOCK_GREEDY") ? (size_t)1 << 50 : HANDLE_BYTES)) return 3;
    make(handle);
    *(Address *)*handle = own;
    return 0;
}
int cublasDestroy_v2(Handle handle) { return handle ? cuMemFree_v2(*(Address *)handle), release(handle) : 1; }
int cublasGetVersion_v2(Handle handle, int *version) { return *version = MAJOR, 0; }
int cublasSetStream_v2(Handle handle, Handle stream) { return !handle; }
int cublasSetWorkspace_v2(Handle handle, Address workspace, size_t bytes) { return workspace % 256 ? 7 : 0; }
int cublasSgemm_v2(Handle handle, int status) { return handle ? status : 1; }
int cublasLtMatmulAlgoGetHeuristic(Handle handle, int status) { return status; }
int cublasSscal_v2(Handle handle, int count, const float *factor, Address words, int step) {
    return cuMemsetD32_v2(words, 0, count) ? 13 : 0;
}
int cublasSetLoggerCallback(void (*function)(void)) { return function(), 0; }
Complex cublasZdotu(int count, Complex first, float second) { return (Complex){first.imaginary * count, second}; }
const char *cublasGetStatusName(int status) { return "a name"; }
size_t cublasGetCudartVersion(void) { return 0x123456789abc; }
int cublasOfALaterRelease(void) { return 42; }
#elif defined(nvrtc)
static const char LOG[] = "error: cannot open source file";
int nvrtcCreateProgram(Handle *program, const char *source, const char *name) {
    return make(program), *(char *)*program = *source, 0;
}
int nvrtcCompileProgram(Handle program, int option_count) { return *(char *)program == '#' && !option_count ? 6 : 0; }
int nvrtcGetProgramLogSize(Handle program, size_t *bytes) { return *bytes = sizeof LOG, 0; }
int nvrtcGetProgramLog(Handle program, char *log) { return __builtin_strcpy(log, LOG), 0; }
#elif defined(cusparse)
int cusparseCreate(Handle *handle) { return make(handle); }
int cusparseCreateDnVec(Handle *vector) { return make(vector); }
int cusparseDestroyDnVec(Handle vector) { return release(vector); }
int cusparseSpMV_bufferSize(Handle h, int op, void *a, Handle m, Handle x, void *b, Handle y, int t, int way, size_t *n) {
    return *n = SPARSE_WORKSPACE << way, 0;
}
int cusparseSpMV(Handle h, int op, void *a, Handle m, Handle x, void *b, Handle y, int t, int way, Address w) { return 0; }
#elif defined(cutensor)
int cutensorCreate(Handle *handle) { return make(handle); }
int cutensorCreatePlan(Handle handle, Handle *plan) { return make(plan); }
int cutensorDestroyPlan(Handle plan) { return release(plan); }
int cutensorPlanGetAttribute(Handle handle, Handle plan, int attribute, void *value, size_t bytes) {
    return *(uint64_t *)value = PLAN_WORKSPACE, 0;
}
int cutensorContract(Handle handle, Handle plan, void *alpha, void *a, void *b, void *beta, void *c, void *d,
                     Address workspace, uint64_t bytes, Handle stream) {
    return !plan ? 7 : bytes < PLAN_WORKSPACE ? 19 : 0;
}
#elif defined(nccl)
static int group_status;
int ncclCommInitRank(Handle *communicator, int ranks, UniqueId id, int rank) {
    return id.bytes[0] == 'a' && id.bytes[127] == 'z' ? make(communicator) : 4;
}
int ncclCommDestroy(Handle communicator) { return release(communicator); }
int ncclCommFinalize(Handle communicator) { return 7; }
int ncclAllGather(Address send, Address receive, size_t count, int type, Handle communicator, Handle stream) { return 0; }
int ncclBroadcast(Address send, Address receive, size_t count, int type, int root, Handle communicator, Handle stream) {
    return group_status = root < 0 ? 4 : 0;
}
int ncclGroupStart(void) { return group_status = 0; }
int ncclGroupEnd(void) { return group_status; }
#endif
