// Looks up driver functions and prints where each answer points.
//   lookup dlsym LIBRARY NAME...
//   lookup RESOLVER VERSION,VERSION,... NAME...
// A line is: the question, the statuses, the symbol, its file; separated by tabs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The first version of the resolver ignores the last argument.
typedef int Resolver(const char *name, void **function, int version, uint64_t flags, int *status);

// The three documented flags, both stream flags at once, and an unknown one.
enum { FLAGS = 5 };
static char untouched;

static void describe(void *function) {
    static void *last;
    static Dl_info info;
    if (!function || function == &untouched) {
        printf("%s\t\n", function ? "(untouched)" : "(null)");
        return;
    }
    // glibc's own, since the shim's gives a wrapper the place of its function.
    static int (*locate)(const void *, Dl_info *);
    if (!locate) locate = dlsym(dlopen("libdl.so.2", RTLD_NOW), "dladdr");
    if (function != last && !locate(function, &info)) exit(3);
    last = function;
    if (info.dli_saddr == function)
        printf("%s\t%s\n", info.dli_sname, info.dli_fname);
    else
        printf("(+%tx)\t%s\n", (char *)function - (char *)info.dli_fbase, info.dli_fname);
}

int main(int argc, char **argv) {
    int by_dlsym = !strcmp(argv[1], "dlsym");
    void *driver = dlopen(by_dlsym ? argv[2] : "libcuda.so.1", RTLD_NOW);
    if (!driver) {
        fprintf(stderr, "%s\n", dlerror());
        return 2;
    }
    if (by_dlsym) {
        for (int i = 3; i < argc; i++) {
            void *function = dlsym(driver, argv[i]);
            printf("%s\t%s\t", argv[i], dlerror() ? "error" : "ok");
            describe(function);
        }
        return 0;
    }
    Resolver *resolve = dlsym(driver, argv[1]);
    for (char *version = strtok(argv[2], ","); version; version = strtok(NULL, ",")) {
        for (int flags = 0; flags < FLAGS; flags++) {
            for (int i = 3; i < argc; i++) {
                void *function = &untouched;
                int status = -1;
                int code = resolve(argv[i], &function, atoi(version), flags, &status);
                printf("%s %s %d\t%d %d\t", argv[i], version, flags, code, status);
                describe(function);
            }
        }
    }
    return 0;
}
