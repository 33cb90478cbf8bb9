/* `counted CALLS exit|stay [forks]`: each of three threads makes up to CALLS calls, and keeps in the file `counts` how
 * many have returned. The null driver returns cuInit's flags, which here hold the thread and the call's number.
 * With `forks`, the threads go on until the main thread has made its children, by fork and by raw clone in turn. */
#include "../driver.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, CHILDREN = 20, CHILD_MARK = 9 << 24 };

static volatile uint32_t *counts;
static uint32_t calls;
static _Atomic int forking;

static void *count(void *thread) {
    uintptr_t index = (uintptr_t)thread;
    for (uint32_t number = 1; number <= calls || forking; number++) {
        cuInit((index + 1) << 24 | number);
        counts[index] = number;
        if (number > calls) usleep(100);
    }
    return NULL;
}

/* A raw clone runs no fork handlers, so malloc may be locked in its child, which therefore only exits. */
static void make_child(int is_raw) {
    int status;
    pid_t child = is_raw ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
    if (child == 0) {
        alarm(60);
        if (!is_raw) cuInit(CHILD_MARK);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) != child || status);
}

int main(int words, char **argv) {
    alarm(120);
    calls = atoi(argv[1]), forking = words > 3;
    int file = open("counts", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(ftruncate(file, sizeof(uint32_t[THREADS])));
    counts = mmap(NULL, sizeof(uint32_t[THREADS]), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(counts == MAP_FAILED || dprintf(1, "%d\n", getpid()) < 0);
    pthread_t threads[THREADS];
    for (uintptr_t index = 0; index < THREADS; index++) CHECK(pthread_create(&threads[index], NULL, count, (void *)index));
    for (int round = 0; forking && round < CHILDREN; round++) make_child(round % 2);
    forking = 0;
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    CHECK(dprintf(1, "done\n") < 0);
    while (!strcmp(argv[2], "stay")) pause();
}
