/* A library that calls cuInit: through the linker with LINKED, else through dlopen and dlsym. With EARLY it does so
 * from its constructor, and `run` only repeats the result. */
#include "../driver.h"
#include <dlfcn.h>

static int initialize(int flags) {
#ifdef LINKED
    return cuInit(flags);
#else
    return ((int (*)(int))dlsym(dlopen("libcuda.so", RTLD_NOW), "cuInit"))(flags);
#endif
}

#ifdef EARLY
static int result;
__attribute__((constructor)) static void early(void) { result = initialize(7); }
int run(int) { return result; }
#else
int run(int flags) { return initialize(flags); }
#endif
