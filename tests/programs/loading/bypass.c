/* Gets the driver of its second argument by the route that its first names, and initializes it if there is a third. */
#include "../driver.h"
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __aarch64__
#define FIRST_GLIBC "GLIBC_2.17"
#else
#define FIRST_GLIBC "GLIBC_2.2.5"
#endif

int main(int argc, char **argv) {
    const char *route = argv[1], *library = argv[2];
    void *(*look_up)(void *, const char *) = dlsym;
    if (strstr(route, "beside")) CHECK(((__typeof__(cuInit) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(0));
    if (strstr(route, "mixed")) CHECK(((__typeof__(cuInit) *)dlsym(dlopen(library, RTLD_NOW), "cuInit"))(0));
    if (strstr(route, "versioned")) look_up = dlvsym(RTLD_DEFAULT, "dlsym", FIRST_GLIBC);
    void *handle = strstr(route, "namespace") ? dlmopen(LM_ID_NEWLM, library, RTLD_NOW) : dlopen(library, RTLD_NOW);
    CHECK(!handle);
    __typeof__(cuInit) *init = look_up(handle, "cuInit");
    CHECK(!init || !look_up(handle, "cuLaunchKernel"));
    if (argc > 3) CHECK(init(0));
    if (strstr(route, "fork") && fork() > 0) wait(NULL);
}
