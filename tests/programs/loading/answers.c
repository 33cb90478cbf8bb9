/* Prints the loader's answers, to be compared with and without the shim. Built as a program, and as a library whose
 * `run` asks the same questions from another place in the search order. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

extern int cuInit(unsigned) __attribute__((weak));
extern int cuGraphLaunch(void *, void *) __attribute__((weak));

/* As loaders such as cuew have it: a variable with the name of a driver function. */
int (*cuMemFreeHost)(void);
int cudnnCreate(void) { return 0; }

static void ask(const char *where, void *handle, const char *name) {
    void *found = dlsym(handle, name);
    const char *error = dlerror();
    Dl_info info = {0};
    dladdr(found, &info);
    const char *file = info.dli_fname;
    printf("%s %s: %s in %s; %s\n", where, name, found ? info.dli_sname : "absent", found ? file : "-", error ?: "-");
}

int run(int) {
    const char *names[] = {"cuInit", "cuGraphLaunch", "cuMemFreeHost", "cuNothing", "cudnnCreate", "puts", "run", ""};
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    dlerror();
    for (unsigned index = 0; index < sizeof names / sizeof *names; index++) {
        ask("default", RTLD_DEFAULT, names[index]);
        ask("next", RTLD_NEXT, names[index]);
        ask("program", dlopen(NULL, RTLD_NOW), names[index]);
        if (driver) ask("driver", driver, names[index]);
    }
    cuMemFreeHost = cudnnCreate;
    printf("weak %d %d, own variable %d\n", cuInit != NULL, cuGraphLaunch != NULL, cuMemFreeHost());
    return 0;
}

int main(void) { return run(0); }
