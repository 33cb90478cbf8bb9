/* Threads that share nothing but the shim's own state. */
#include "../driver.h"
#include <pthread.h>

static void *work(void *) {
    for (Address round = 0, address; round < 200; round++) {
        CHECK(cuMemAlloc_v2(&address, 8));
        CHECK(cuMemHostRegister_v2((void *)((1000 - round) << 12), 8, 0));
        CHECK(cuMemFree_v2(address));
    }
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, work, NULL);
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    printf("result %d\n", cuInit(7));
}
