/* Two threads each make argv[1] calls whose arguments count from 1, and note in the file `returned` how far they are.
 * They rest now and then, as a real driver makes them. */
#include "../driver.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static long count;

static void *work(void *note) {
    for (long number = 1; number <= count; number++) {
        CHECK(cuStreamSynchronize((Handle)number));
        *(volatile long *)note = number;
        if (number % 1000 == 0) usleep(2000);
    }
    return NULL;
}

int main(int, char **argv) {
    count = atol(argv[1]);
    int file = open("returned", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(ftruncate(file, 2 * sizeof count));
    long *notes = mmap(NULL, 2 * sizeof count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pthread_t other;
    CHECK(pthread_create(&other, NULL, work, &notes[0]));
    work(&notes[1]);
    CHECK(pthread_join(other, NULL));
    printf("%ld\n", notes[0] + notes[1]);
    return 3;
}
