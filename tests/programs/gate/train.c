/* Takes a number of steps and of threads. The tests insert code at the lines that say "here". */
#include "../faults/setup.h"
#include <pthread.h>

static int steps;

static void *train(void *context) {
    CHECK(cuCtxSetCurrent(context));
    unsigned word = 0;
    Address words = allocate(BYTES);
    /* here: before the loop */
    for (int run = 0; run < steps; run++) {
        CHECK(cuMemcpyHtoD_v2(words, &run, sizeof run));
        CHECK(step(words));
        /* here: in the loop */
    }
    CHECK(cuMemcpyDtoH_v2(&word, words, sizeof word));
    CHECK(cuMemFree_v2(words));
    return NULL;
}

int main(int, char **argv) {
    Handle context;
    pthread_t threads[8];
    int count = atoi(argv[2]);
    steps = atoi(argv[1]);
    set_up();
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    for (int index = 0; index < count; index++) CHECK(pthread_create(&threads[index], NULL, train, context));
    for (int index = 0; index < count; index++) CHECK(pthread_join(threads[index], NULL));
    printf("trained\n");
    /* here: at the end */
}
