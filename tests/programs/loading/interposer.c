/* Another preloaded library, which wraps a driver function and a libc function and finds both with RTLD_NEXT. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int cuInit(unsigned flags) {
    puts("interposed cuInit");
    return ((int (*)(unsigned))dlsym(RTLD_NEXT, "cuInit"))(flags);
}

int puts(const char *text) {
    fputs("> ", stdout);
    return ((int (*)(const char *))dlsym(RTLD_NEXT, "puts"))(text);
}
