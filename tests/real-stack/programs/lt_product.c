/* cuBLASLt's own descriptors, given to a product that succeeds with no device. Built with -DMOCK, it is that library. */
#include <cublasLt.h>
#include <dlfcn.h>

#ifdef MOCK
#define REAL(name) ((typeof(name) *)dlsym(dlopen(REAL_LIBRARY, RTLD_LAZY), #name))

cublasStatus_t cublasLtMatrixLayoutGetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute,
                                                void *value, size_t bytes, size_t *written) {
    return REAL(cublasLtMatrixLayoutGetAttribute)(layout, attribute, value, bytes, written);
}

cublasStatus_t cublasLtMatmulDescGetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              void *value, size_t bytes, size_t *written) {
    return REAL(cublasLtMatmulDescGetAttribute)(operation, attribute, value, bytes, written);
}

int product(void) __asm__("cublasLtMatmul");
int product(void) { return 0; }
#else
#define SET(kind, descriptor, attribute, type, value) \
    cublasLt##kind##SetAttribute(descriptor, CUBLASLT_##attribute, &(type){value}, sizeof(type))

int main(void) {
    void *const a = (void *)0x10000, *const b = (void *)0x20000, *const c = (void *)0x30000, *const d = (void *)0x40000;
    const float zero = 0, one = 1;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t of_a, of_b, of_d;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatrixLayoutCreate(&of_a, CUDA_R_16BF, 3, 5, 8);
    cublasLtMatrixLayoutCreate(&of_b, CUDA_R_8F_E4M3, 5, 7, 16);
    cublasLtMatrixLayoutCreate(&of_d, CUDA_R_32F, 3, 7, 3);
    SET(MatrixLayout, of_b, MATRIX_LAYOUT_ORDER, int32_t, CUBLASLT_ORDER_ROW);
#define MULTIPLY(beta) cublasLtMatmul(0, operation, &one, a, of_a, b, of_b, &beta, c, of_d, d, of_d, 0, 0, 0, 0)
    MULTIPLY(zero);

    SET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_GELU_BIAS);
    SET(MatmulDesc, operation, MATMUL_DESC_BIAS_POINTER, void *, (void *)0x50000);
    SET(MatmulDesc, operation, MATMUL_DESC_B_SCALE_POINTER, void *, (void *)0x60000);
    SET(MatrixLayout, of_d, MATRIX_LAYOUT_BATCH_COUNT, int32_t, 2);
    SET(MatrixLayout, of_d, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, 32);
    MULTIPLY(one);

    SET(MatrixLayout, of_d, MATRIX_LAYOUT_BATCH_MODE, uint32_t, CUBLASLT_BATCH_MODE_POINTER_ARRAY);
    MULTIPLY(one);
}
#endif
