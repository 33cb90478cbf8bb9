/* The few functions that the mock libraries have. */
#pragma once
#include "../driver.h"

typedef struct { char bytes[128]; } UniqueId;
typedef struct { double real, imaginary; } Complex;
enum { NCCL_FLOAT = 7, SPARSE_WORKSPACE = 512, PLAN_WORKSPACE = 1024, HANDLE_BYTES = 4 << 20 };

int cublasCreate_v2(Handle *handle);
int cublasDestroy_v2(Handle handle);
int cublasGetVersion_v2(Handle handle, int *version);
int cublasSetStream_v2(Handle handle, Handle stream);
int cublasSetWorkspace_v2(Handle handle, Address workspace, size_t bytes);
/* These two return their last argument. */
int cublasSgemm_v2(Handle handle, int status);
int cublasLtMatmulAlgoGetHeuristic(Handle handle, int status);
/* Clears `count` words at `words`. */
int cublasSscal_v2(Handle handle, int count, const float *factor, Address words, int step);
/* Calls the function back. */
int cublasSetLoggerCallback(void (*function)(void));
Complex cublasZdotu(int count, Complex first, float second);
const char *cublasGetStatusName(int status);
size_t cublasGetCudartVersion(void);
int cublasOfALaterRelease(void);

/* A source that starts with `#` lacks a header, unless it is compiled with an option. */
int nvrtcCreateProgram(Handle *program, const char *source, const char *name);
int nvrtcCompileProgram(Handle program, int option_count);

int cusparseCreate(Handle *handle);
int cusparseCreateDnVec(Handle *vector);
int cusparseDestroyDnVec(Handle vector);
int cusparseSpMV_bufferSize(Handle, int, void *, Handle matrix, Handle x, void *, Handle y, int, int algorithm, size_t *);
int cusparseSpMV(Handle, int, void *, Handle matrix, Handle x, void *, Handle y, int, int algorithm, Address);

int cutensorCreate(Handle *handle);
int cutensorCreatePlan(Handle handle, Handle *plan);
int cutensorDestroyPlan(Handle plan);
int cutensorPlanGetAttribute(Handle handle, Handle plan, int attribute, void *value, size_t bytes);
int cutensorContract(Handle, Handle plan, void *, void *, void *, void *, void *, void *, Address workspace,
                     uint64_t bytes, Handle stream);

int ncclCommInitRank(Handle *communicator, int ranks, UniqueId id, int rank);
int ncclCommDestroy(Handle communicator);
/* Always in progress. */
int ncclCommFinalize(Handle communicator);
int ncclAllGather(Address send, Address receive, size_t count, int type, Handle communicator, Handle stream);
int ncclBroadcast(Address send, Address receive, size_t count, int type, int root, Handle communicator, Handle stream);
int ncclGroupStart(void);
int ncclGroupEnd(void);
