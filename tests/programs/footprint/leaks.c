/* Frees all that it allocates, unless it is given an argument. It leaves unset what the driver ignores. */
#include "../driver.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static void *calls(void *) {
    Handle module, function;
    Address address, *unset = malloc(128);
    CHECK(cuModuleLoadData(&module, ".entry pair2(.param .u64 a, .param .u64 b) { ret; }"));
    CHECK(cuModuleGetFunction(&function, module, "pair2"));
    CHECK(cuMemAlloc_v2(&address, 64));
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&address, unset}, NULL));
    CHECK(cuMemcpy((Address)unset, address, 4));
    CHECK(cuMemcpy2D_v2(unset) != 1);
    free(unset);
    return NULL;
}

static __attribute__((noinline)) void leak(void) {
    void *block = malloc(1234);
    /* Records of other lengths put the address at every alignment in the spool. */
    for (int run = 0; run < 16; run++) CHECK(cuMemcpyDtoHAsync_v2(block, 0x7000000000, 4, NULL) || !cuInit(1));
}

int main(int count, char **) {
    pthread_t thread;
    if (count > 1) leak();
    calls(NULL);
    CHECK(pthread_create(&thread, NULL, calls, NULL) || pthread_join(thread, NULL));
    int status;
    if (fork() == 0) return calls(NULL), 0;
    wait(&status);
    return WEXITSTATUS(status);
}
