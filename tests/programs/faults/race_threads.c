/* Two threads queue a copy and a fill on their own streams: on one range, or on the two halves of a block. */
#include "setup.h"
#include <pthread.h>

static Handle context;
static void *pinned;

static void *copy(void *to) {
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemcpyHtoDAsync_v2(*(Address *)to, pinned, BYTES, non_blocking_stream()));
    return NULL;
}

static void *fill(void *to) {
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemsetD32Async(*(Address *)to, 7, WORDS, non_blocking_stream()));
    return NULL;
}

int main(int argc, char **) {
    int faulty = argc > 1;
    set_up();
    Address block = allocate(2 * BYTES), second = faulty ? block : block + BYTES;
    CHECK(cuCtxGetCurrent(&context));
    CHECK(cuMemAllocHost_v2(&pinned, BYTES));
    pthread_t copier, filler;
    CHECK(pthread_create(&copier, NULL, copy, &block));
    CHECK(pthread_create(&filler, NULL, fill, &second));
    CHECK(pthread_join(copier, NULL));
    CHECK(pthread_join(filler, NULL));
    CHECK(cuCtxSynchronize());
}
