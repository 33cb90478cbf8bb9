/* Calls each real library, with no device, and prints what comes back. */
#include "library_api.h"
#include <stdio.h>

#define SHOW(call) printf("%s %d\n", #call, (int)(call))

int main(void) {
    cublasHandle_t blas = NULL;
    cublasLtMatmulDesc_t product;
    cusparseHandle_t sparse = NULL;
    cusparseDnVecDescr_t vector;
    cutensorHandle_t tensors = NULL;
    ncclComm_t communicator = NULL;
    nvrtcProgram program;
    float one = 1;
    int version;

    SHOW(cublasCreate_v2(&blas));
    SHOW(cublasSgemm_v2(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, &one, 1, &one, 1, &one, &one, 1));
    SHOW(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    SHOW(cusparseCreate(&sparse));
    SHOW(cusparseCreateDnVec(&vector, 1, &one, CUDA_R_32F));
    SHOW(cusparseDestroyDnVec(vector));
    SHOW(cutensorCreate(&tensors));
    SHOW(ncclGetVersion(&version));
    SHOW(ncclCommInitAll(&communicator, 1, NULL));
    SHOW(nvrtcCreateProgram(&program, "__global__ void scale(float *x) { *x *= factor; }", "scale.cu", 0, NULL, NULL));
    SHOW(nvrtcCompileProgram(program, 0, NULL));
    SHOW(nvrtcDestroyProgram(&program));
    fprintf(stderr, "%s %zu %d\n", cublasGetStatusString(CUBLAS_STATUS_NOT_SUPPORTED), cutensorGetVersion(), version);
}
