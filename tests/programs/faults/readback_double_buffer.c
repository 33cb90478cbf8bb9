/* Two threads each feed two streams. They wait for a stream just before they use it again, or just after. */
#include "setup.h"
#include <pthread.h>

static int faulty;
static Handle context;

static void *feed(void *words) {
    Handle streams[2];
    unsigned *pinned;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAllocHost_v2((void **)&pinned, BYTES));
    for (int side = 0; side < 2; side++) CHECK(cuStreamCreate(&streams[side], 1));
    for (int run = 0; run < STEPS / 2; run++) {
        Handle own = streams[run % 2];
        Address word = (Address)words + 4 * run;
        if (!faulty) CHECK(cuStreamSynchronize(own));
        CHECK(cuLaunchKernel(increment, 1, 1, 1, 1, 1, 1, 0, own, (void *[]){&word}, NULL));
        CHECK(cuMemcpyDtoHAsync_v2(pinned + run, word, sizeof *pinned, own));
        if (faulty) CHECK(cuStreamSynchronize(own));
    }
    for (int side = 0; side < 2; side++) CHECK(cuStreamSynchronize(streams[side]));
    return NULL;
}

int main(int argc, char **) {
    faulty = argc > 1;
    Address words = set_up();
    CHECK(cuCtxSynchronize());
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    pthread_t other;
    CHECK(pthread_create(&other, NULL, feed, (void *)words));
    feed((void *)(words + BYTES / 2));
    CHECK(pthread_join(other, NULL));
}
