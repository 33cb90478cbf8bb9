/* Prints how many bytes of its stack a thread has used, for the first calls of a process and for those of a later
 * thread. The count includes what glibc takes out of it for thread-local variables. */
#include "../driver.h"
#include "../nvtx/api.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_BYTES = 1 << 18, PAINT = 0xa5 };
static char host[64];

static void *calls(void *) {
    Handle module, function;
    Address address;
    cuInit(0);
    cuModuleLoadData(&module, ".entry pair2(.param .u64 a, .param .u64 b) { ret; }");
    cuModuleGetFunction(&function, module, "pair2");
    /* Enough for new chunks of the spool, and for batches of addresses. */
    for (int run = 0; run < 1000; run++) {
        cuMemAlloc_v2(&address, 64);
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&address, &address}, NULL);
        if (run % 100 == 0) cuMemcpy((Address)host, address, 4);
    }
    cuMemcpy2D_v2(host);
    cuInit(1);
    return NULL;
}

static void *look_up(void *) {
    void *function;
    cuGetProcAddress_v2("cuInit", &function, 12000, 0, NULL);
    return dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
}

static void *annotate(void *) {
    nvtxRangePushA("range");
    nvtxRangePop();
    return NULL;
}

static void *reap(void *) { return wait(NULL), NULL; }

static void measure(void *(*work)(void *)) {
    unsigned char *stack = aligned_alloc(4096, STACK_BYTES);
    memset(stack, PAINT, STACK_BYTES);
    pthread_t thread;
    pthread_attr_t attributes;
    CHECK(pthread_attr_init(&attributes) || pthread_attr_setstack(&attributes, stack, STACK_BYTES));
    CHECK(pthread_create(&thread, &attributes, work, NULL) || pthread_join(thread, NULL));
    int untouched = 0;
    while (stack[untouched] == PAINT) untouched++;
    printf("%d\n", STACK_BYTES - untouched);
}

int main(void) {
    measure(calls);
    measure(calls);
    measure(look_up);
    /* NVTX's first use calls `dlopen`, on whose stack the shim has no bearing. */
    annotate(NULL);
    measure(annotate);
    fflush(stdout);
    if (fork() == 0) _exit(cuInit(0));
    measure(reap);
}
