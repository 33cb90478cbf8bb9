/* Reaches cuInit by the route that its first argument names, without linking the driver. */
#include "../driver.h"
#include <dlfcn.h>
#include <errno.h>

typedef int (*Unary)(int);

static Unary resolve(void *resolver, const char *name) {
    void *function;
    CHECK(((__typeof__(cuGetProcAddress_v2) *)resolver)(name, &function, 13000, 0, NULL));
    return (Unary)function;
}

static void *open_or_die(const char *path, int flags) {
    void *library = dlopen(path, flags);
    if (!library) printf("%s\n", dlerror()), exit(1);
    return library;
}

int main(int, char **argv) {
    const char *route = argv[1], *library = argv[2], *name = argv[3];
    int flags = strstr(route, "lazy") ? RTLD_LAZY : RTLD_NOW;
    flags |= (strstr(route, "deep") ? RTLD_DEEPBIND : 0) | (strstr(route, "global") ? RTLD_GLOBAL : 0);
    if (strstr(route, "reopen")) {
        dlsym(open_or_die(library, flags), name);
        void *again = open_or_die(library, flags);
        dlclose(again), dlclose(again);
        open_or_die("libm.so.6", RTLD_NOW); /* takes the driver's place in memory */
    }
    void *handle = open_or_die(library, flags);
    if (strstr(route, "default")) handle = RTLD_DEFAULT;
    if (strstr(route, "next")) handle = RTLD_NEXT;
    if (strstr(route, "program")) handle = dlopen(NULL, RTLD_NOW);
    Unary function = (Unary)dlsym(handle, strstr(route, "resolver") ? "cuGetProcAddress_v2" : name);
    if (strstr(route, "itself")) function = resolve(function, "cuGetProcAddress");
    if (strstr(route, "resolver")) function = resolve(function, name);
    errno = 0;
    int result = function(7);
    printf("result %d, errno %d\n", result, errno);
}
