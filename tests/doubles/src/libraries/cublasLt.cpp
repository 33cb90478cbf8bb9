// cuBLASLt. Its descriptors are distinct objects that hold nothing.
#include "placeholder_kernel.h"
#include <array>
#include <cstdint>

namespace {

constexpr int SUCCESS = 0;
constexpr int EXECUTION_FAILED = 13;

struct Descriptor {};

struct HeuristicResult {
    std::array<uint64_t, 8> algorithm;
    size_t workspace_bytes;
    int status;
    float waves;
    std::array<int, 4> reserved;
};

// An operand or a scale, of whatever element type.
using Data = const void *;

int create(Descriptor **descriptor) {
    *descriptor = new Descriptor;
    return SUCCESS;
}

int destroy(Descriptor *descriptor) {
    delete descriptor;
    return SUCCESS;
}

} // namespace

extern "C" {

size_t cublasLtGetVersion() { return 130403; }

int cublasLtMatmulDescCreate(Descriptor **operation, int, int) { return create(operation); }

int cublasLtMatmulDescSetAttribute(Descriptor *, int, const void *, size_t) { return SUCCESS; }

int cublasLtMatmulDescDestroy(Descriptor *operation) { return destroy(operation); }

int cublasLtMatrixLayoutCreate(Descriptor **layout, int, uint64_t, uint64_t, int64_t) { return create(layout); }

int cublasLtMatrixLayoutSetAttribute(Descriptor *, int, const void *, size_t) { return SUCCESS; }

int cublasLtMatrixLayoutDestroy(Descriptor *layout) { return destroy(layout); }

int cublasLtMatmulPreferenceCreate(Descriptor **preference) { return create(preference); }

int cublasLtMatmulPreferenceSetAttribute(Descriptor *, int, const void *, size_t) { return SUCCESS; }

int cublasLtMatmulPreferenceDestroy(Descriptor *preference) { return destroy(preference); }

int cublasLtMatmulAlgoGetHeuristic(void *, Descriptor *, Descriptor *, Descriptor *, Descriptor *, Descriptor *,
                                   Descriptor *, int, HeuristicResult *results, int *count) {
    results[0] = {};
    *count = 1;
    return SUCCESS;
}

int cublasLtMatmul(void *, Descriptor *, Data, Data a, Descriptor *, Data b, Descriptor *, Data, Data c, Descriptor *,
                   Data d, Descriptor *, const void *, void *, size_t, CUstream stream) {
    static const PlaceholderKernel kernel("doubles_lt_gemm");
    return kernel.launch(stream, {a, b, c, d}, EXECUTION_FAILED);
}
}
