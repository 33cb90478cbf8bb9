/* Opens a plug-in that does not link cuBLAS, and then the library that an argument names, if there is one. */
#include "../faults/setup.h"
#include "api.h"
#include <dlfcn.h>

#ifdef PLUG_IN
int create(Handle *handle) { return cublasCreate_v2(handle); }
#else
int main(int argc, char **argv) {
    set_up();
    int (*create)(Handle *) = dlsym(dlopen("./late.so", RTLD_LAZY), "create");
    if (argc == 1) return !create;
    Handle handle, library = dlopen(argv[1], RTLD_LAZY | RTLD_GLOBAL);
    CHECK(((int (*)(Handle *))dlsym(library, "cublasCreate_v2"))(&handle));
    CHECK(((int (*)(Handle))dlsym(library, "cublasDestroy_v2"))(handle));
    CHECK(create(&handle));
    CHECK(((int (*)(Handle, int))dlsym(library, "cublasSgemm_v2"))(handle, 0));
}
#endif
