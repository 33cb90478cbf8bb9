/* Makes argv[2] calls of the kind that argv[1] names, and prints the nanoseconds that each took: by the clock on the
 * wall, and then by the main thread's processor time. */
#include "../driver.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

static long count;
static Handle function;
static Address device;
static uint64_t (*records)[7];

/* The least that recording into a file can cost: two clock reads and 56 bytes into a preallocated mapping. */
static void *lower_bound(void *) {
    for (long index = 0; index < count; index++) {
        uint64_t word, start = __rdtsc(), code = cuMemcpyDtoHAsync_v2(&word, device, 8, NULL);
        memcpy(records[index], (uint64_t[]){start, __rdtsc(), code, (uint64_t)&word, device, 8, 0}, sizeof *records);
    }
    return NULL;
}

static void *copies(void *) {
    for (long index = 0, word; index < count; index++) cuMemcpyDtoHAsync_v2(&word, device, 8, NULL);
    return NULL;
}

static void launch(void) {
    void *parameters[8] = {&device, &device, &device, &device, &count, &count, &count, &count};
    cuLaunchKernel(function, 128, 1, 1, 256, 1, 1, 0, NULL, parameters, NULL);
}

static void *launches(void *) {
    for (long index = 0; index < count; index++) launch();
    return NULL;
}

/* Copies from under 30 frames, `main` and libc's three among them, each in a function of its own. */
#define LEVEL(name, next)                                                                                              \
    __attribute__((noipa)) static void *name(void *argument) {                                                         \
        void *volatile result = next(argument);                                                                        \
        return result;                                                                                                 \
    }
#define FIVE_LEVELS(name, next)                                                                                        \
    LEVEL(name##1, next) LEVEL(name##2, name##1) LEVEL(name##3, name##2) LEVEL(name##4, name##3) LEVEL(name, name##4)
FIVE_LEVELS(fifth, copies)
FIVE_LEVELS(fourth, fifth)
FIVE_LEVELS(third, fourth)
FIVE_LEVELS(second, third)
FIVE_LEVELS(deep, second)

static double nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int, char **argv) {
    const char *kind = argv[1];
    count = atol(argv[2]);
    cuMemAlloc_v2(&device, 4096);
    cuModuleGetFunction(&function, NULL, "kernel8");
    if (!strcmp(kind, "floor")) {
        int file = open("floor", O_RDWR | O_CREAT | O_TRUNC, 0600);
        CHECK(posix_fallocate(file, 0, count * sizeof *records));
        records = mmap(NULL, count * sizeof *records, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        unlink("floor");
    }
    void *(*work)(void *) = records ? lower_bound : !strcmp(kind, "launch") ? launches : copies;
    if (!strcmp(kind, "deep")) work = deep;
    int two_threads = !strcmp(kind, "threads");
    pthread_t other = 0;
    double wall = nanoseconds(CLOCK_MONOTONIC), busy = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    if (two_threads) pthread_create(&other, NULL, work, NULL);
    work(NULL);
    if (two_threads) pthread_join(other, NULL);
    wall = nanoseconds(CLOCK_MONOTONIC) - wall, busy = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - busy;
    printf("%f %f\n", wall / count, busy / count);
}
