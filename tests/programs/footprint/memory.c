/* Makes the shim outgrow a limit on the address space, in the way and with the spare kilobytes that the arguments
 * give, and then needs most of that room itself. */
#include "../driver.h"
#include "../nvtx/api.h"
#include <pthread.h>
#include <sys/resource.h>

enum { THREADS = 4, ROUNDS = 300000 };
int cuMemcpyBatchAsync_v2(Address *dsts, Address *srcs, size_t *sizes, size_t count, void *attributes, size_t *indices,
                          size_t attribute_count, Handle stream);

static pthread_barrier_t limited;
static Address zeros[ROUNDS];
static const char *way;

/* Each `path` is another stack. */
static __attribute__((noinline)) int descend(int path) {
    volatile int result = path < 2 ? cuCtxSynchronize() : path % 2 ? descend(path / 2) + 1 : descend(path / 2) + 2;
    return result;
}

static void *work(void *first) {
    pthread_barrier_wait(&limited);
    for (Address round = (Address)first; round < ROUNDS; round += THREADS) {
        char name[200];
        snprintf(name, sizeof name, "%0190lu0", round);
        Handle function;
        if (!strcmp(way, "allocations")) CHECK(cuMemHostRegister_v2((void *)(round << 20), 64, 0));
        if (!strcmp(way, "kernels")) CHECK(cuModuleGetFunction(&function, (Handle)(round + 1), name));
        if (!strcmp(way, "stacks")) descend(round);
        if (!strcmp(way, "names")) nvtxDomainRegisterStringA(NULL, name);
        if (!strcmp(way, "lists") && round < THREADS) cuMemcpyBatchAsync_v2(zeros, zeros, zeros, ROUNDS, NULL, NULL, 0, NULL);
    }
    cuInit(0);
    return NULL;
}

int main(int, char **argv) {
    way = argv[1];
    pthread_t threads[THREADS];
    pthread_barrier_init(&limited, NULL, THREADS + 1);
    for (long index = 0; index < THREADS; index++) CHECK(pthread_create(&threads[index], NULL, work, (void *)index));
    if (!strcmp(way, "names")) nvtxMarkA("loads the tool");
    size_t pages, spare = atol(argv[2]) << 10;
    CHECK(fscanf(fopen("/proc/self/statm", "r"), "%zu", &pages) != 1);
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){pages * 4096 + spare, RLIM_INFINITY}));
    pthread_barrier_wait(&limited);
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    /* The program may still use NVTX's handles, so their names stay. */
    void *volatile own = malloc(spare < 8 << 20 || !strcmp(way, "names") ? 1 : spare / 4 * 3);
    puts(own ? "done" : "no memory left");
}
