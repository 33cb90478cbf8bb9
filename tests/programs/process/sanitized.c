/* Threads that share nothing but the shim's own state. With OWN_DEFAULTS it has the sanitizers' hooks, and with
 * an argument it ends in a race of its own. */
#include "../driver.h"
#include <pthread.h>
#include <unistd.h>

#ifdef OWN_DEFAULTS
const char *__asan_default_options(void) { return "protect_shadow_gap=0:detect_leaks=0"; }
const char *__tsan_default_options(void) { return "exitcode=42"; }
const char *__tsan_default_suppressions(void) { return "race:nothing\n"; }
#endif

static volatile int contested;
static void *race(void *) { return contested++, NULL; }

static void *work(void *) {
    for (Address round = 0, address; round < 200; round++) {
        CHECK(cuMemAlloc_v2(&address, 8));
        CHECK(cuMemHostRegister_v2((void *)((1000 - round) << 12), 8, 0));
        CHECK(cuMemFree_v2(address));
    }
    return NULL;
}

int main(int count, char **) {
    pthread_t threads[4];
    for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, work, NULL);
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    printf("result %d\n", cuInit(7));
    if (count == 1) return 0;
    for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, race, NULL);
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    _exit(0);
}
