/* Threads take turns with one address, each as soon as it sees that the other is done. */
#include "../driver.h"
#include <pthread.h>
#include <sched.h>

static _Atomic int turn;

static void *play(void *frees) {
    for (int mine = frees != NULL; mine < 4000; mine += 2) {
        Address address = 0x7000000000;
        for (int spins = 1; turn != mine; spins++)
            if (spins % 1000 == 0) sched_yield();
        CHECK(frees ? cuMemFree_v2(address) : cuMemAlloc_v2(&address, 8));
        turn = mine + 1;
    }
    return NULL;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, play, "frees");
    play(NULL);
    pthread_join(other, NULL);
}
