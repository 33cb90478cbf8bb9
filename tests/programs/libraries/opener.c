/* Links no library. Opens each argument locally, and prints its version and what the global scope knows of cuBLAS. */
#include "api.h"
#include <dlfcn.h>

#pragma weak cublasCreate_v2

int main(int argc, char **argv) {
    for (int index = 1; index < argc; index++) {
        int major = 0;
        void *library = dlopen(argv[index], RTLD_LAZY | RTLD_LOCAL);
        int (*plug_in)(void) = dlsym(library, "version"), (*own)(Handle, int *) = dlsym(library, "cublasGetVersion_v2");
        printf("%d ", plug_in ? plug_in() : (own(NULL, &major), major));
    }
    void *global = dlsym(RTLD_DEFAULT, "cublasCreate_v2");
    printf("%p %p %s\n", global, (void *)cublasCreate_v2, dlerror());
}
