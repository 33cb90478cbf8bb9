/* Reaches cuBLAS by linking, and prints what comes back. Also built as a plug-in, whose entry is `version`. */
#include "api.h"
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

int version(void) {
    int major;
    int (*volatile by_address)(Handle, int *) = cublasGetVersion_v2;
    return by_address(NULL, &major) ? -1 : major;
}

static void leave(void) { _exit(0); }

static void on_short_stack(void) { cublasGetCudartVersion(); }

/* The call's frame is the last thing below a page that cannot be read. */
static void call_at_the_top_of_a_stack(void) {
    enum { STACK = 1 << 18 };
    static ucontext_t outer, inner;
    char *stack = mmap(NULL, STACK + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(stack + STACK, 4096, PROT_NONE));
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK};
    inner.uc_link = &outer;
    makecontext(&inner, on_short_stack, 0);
    swapcontext(&outer, &inner);
}

static void call_driver_and_leave(void) {
    cuInit(0);
    leave();
}

int main(int argc, char **) {
    if (argc > 1) cublasSetLoggerCallback(call_driver_and_leave);
    Complex product = cublasZdotu(3, (Complex){1.5, 2.25}, 0.125f);
    printf("%d %g %g", version(), product.real, product.imaginary);
    printf(" %s", cublasGetStatusName(0));
    printf(" %zx %d\n", cublasGetCudartVersion(), cublasOfALaterRelease());
    call_at_the_top_of_a_stack();
}
