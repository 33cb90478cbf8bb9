/* Another tool's stand-in for a cuBLAS function, with no symbol version. */
#include "api.h"
#include <dlfcn.h>

const char *cublasGetStatusName(int status) {
    const char *(*next)(int) = dlsym(RTLD_NEXT, "cublasGetStatusName");
    return strchr(next(status), ' ') + 1;
}
