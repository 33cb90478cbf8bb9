// Nothing is computed, so the function for floats serves for the other element types too.
#pragma once

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define ALIAS(name, original) decltype(original) name __attribute__((alias(#original)))

// FOR_ALL_ELEMENT_TYPES(cublas, gemm_v2) makes cublasDgemm_v2, cublasCgemm_v2 and cublasZgemm_v2 of cublasSgemm_v2.
#define FOR_ALL_ELEMENT_TYPES(prefix, routine)                                                                         \
    ALIAS(prefix##D##routine, prefix##S##routine);                                                                     \
    ALIAS(prefix##C##routine, prefix##S##routine);                                                                     \
    ALIAS(prefix##Z##routine, prefix##S##routine)
