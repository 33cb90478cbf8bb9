/* Makes calls, and then lives and ends as its first argument says. Every call is a cuInit, whose flags the null
 * driver returns as the result, so that a test can tell the calls apart. */
#include "../driver.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int cuLaunchHostFunc(Handle stream, void (*callback)(void *), void *data);

static const char *how;
static int is(const char *name) { return !strcmp(how, name); }

static void calls(int count, int mark) {
    while (count--) cuInit(mark);
}

static void at_exit(void) { cuInit(3); }
static void at_thread_exit(void *) { cuInit(3); }
__attribute__((constructor)) static void constructor(int, char **argv) {
    if (!strcmp(argv[1], "handlers")) cuInit(2);
}
__attribute__((destructor)) static void destructor(void) {
    if (is("handlers")) cuInit(4);
    if (is("late-crash")) abort();
}

static void *worker(void *key) {
    pthread_setspecific(*(pthread_key_t *)key, key);
    return calls(2000, 2), NULL;
}

static void *until_exit(void *) {
    while (cuInit(2)) usleep(10);
    return NULL;
}

static void *briefly(void *) { return cuInit(2), NULL; }

static void terminate(void *) { raise(SIGTERM); }
static void cancel_self(void *) { pthread_cancel(pthread_self()), pthread_testcancel(); }
static void *cancelled_in_callback(void *) {
    pthread_cleanup_push(at_thread_exit, NULL);
    cuLaunchHostFunc(NULL, cancel_self, NULL);
    pthread_cleanup_pop(0);
    return NULL;
}

/* Stays inside the loader's lock on its list of objects, which a forked child inherits as it is. */
static sem_t listing;
static int stay(struct dl_phdr_info *, size_t, void *) { return sem_post(&listing), pause(); }
static void *list_objects(void *) { return dl_iterate_phdr(stay, NULL), NULL; }

static void *look_up_forever(void *) {
    while (dlsym(RTLD_DEFAULT, "cuInit")) continue;
    return NULL;
}

/* Forks a child that loads a library, which takes that same lock. */
static void fork_loader(void) {
    int status;
    if (fork() == 0) alarm(20), _exit(!dlopen("libm.so.6", RTLD_NOW));
    wait(&status);
    CHECK(status);
}

/* Forks a child that makes 10 calls and is then sent `signal`, or ends with _exit if that is 0. */
static void fork_worker(int signal, int count) {
    int ready[2];
    char byte = 0;
    CHECK(pipe(ready));
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        calls(count, 5);
        CHECK(write(ready[1], &byte, 1) != 1);
        while (signal) pause();
        _exit(0);
    }
    close(ready[1]);
    CHECK(read(ready[0], &byte, 1) != 1);
    kill(child, signal);
    waitpid(child, NULL, 0);
    close(ready[0]);
}

int main(int, char **argv) {
    how = argv[1];
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    calls(100, 1);
    char *again[] = {argv[0], "_exit", NULL};
    if (is("handlers")) atexit(at_exit);
    if (is("_exit")) _exit(7);
    if (is("quick_exit")) quick_exit(7);
    if (is("raw-exit")) syscall(SYS_exit_group, 7);
    if (is("execv")) execv(argv[0], again);
    if (is("execl")) execl("/bin/sh", "sh", "-c", "exit $(($1 + $2 + $3 + $4))", "sh", "1", "1", "2", "3", NULL);
    if (is("execlp")) execlp("sh", "sh", "-c", "exit 7", NULL);
    if (is("execle")) execle("/bin/sh", "sh", "-c", "exit $CODE", NULL, (char *[]){"CODE=7", NULL});
    if (is("failed-exec")) execl("/nonexistent", "x", NULL), raise(SIGKILL);
    if (is("vfork")) {
        if (vfork() == 0) _exit(0);
        wait(NULL), raise(SIGKILL);
    }
    if (is("kill")) calls(100000, 2), raise(SIGKILL);
    if (is("crash")) *(volatile int *)8 = 0;
    if (is("term")) raise(SIGTERM);
    if (is("term-in-call")) cuLaunchHostFunc(NULL, terminate, NULL);
    if (is("in-call")) setenv("NULL_DRIVER_DIES", "1", 1), cuCtxSynchronize();
    if (is("fork")) fork_worker(0, 10);
    if (is("worker-terminated")) fork_worker(SIGTERM, 10);
    if (is("worker-killed")) fork_worker(SIGKILL, 10);
    if (is("idle-worker-killed")) fork_worker(SIGKILL, 0);
    if (is("clone")) {
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) calls(10, 5), exit(0);
        wait(NULL);
    }
    if (is("orphan") && fork() == 0) usleep(100000), calls(10, 5), _exit(0);
    if (is("callback")) cuLaunchHostFunc(NULL, at_thread_exit, NULL);
    if (is("threads")) {
        pthread_key_t key;
        pthread_t threads[8];
        pthread_key_create(&key, at_thread_exit);
        for (int index = 0; index < 8; index++) pthread_create(&threads[index], NULL, worker, &key);
        for (int index = 0; index < 8; index++) pthread_join(threads[index], NULL);
    }
    if (is("busy-forks")) {
        pthread_create(&(pthread_t){0}, NULL, until_exit, NULL);
        for (int round = 0; round < 30; round++) fork_worker(0, 10);
    }
    pthread_t thread;
    if (is("short-threads")) {
        for (int round = 0; round < 3000; round++) pthread_create(&thread, NULL, briefly, NULL), pthread_join(thread, NULL);
    }
    if (is("cancelled")) pthread_create(&thread, NULL, cancelled_in_callback, NULL), pthread_join(thread, NULL);
    if (is("fork-while-listing")) {
        sem_init(&listing, 0, 0);
        pthread_create(&thread, NULL, list_objects, NULL);
        sem_wait(&listing);
        fork_worker(0, 10);
    }
    if (is("fork-while-looking-up")) {
        pthread_create(&thread, NULL, look_up_forever, NULL);
        for (int round = 0; round < 100; round++) fork_loader();
    }
    if (is("descriptors")) {
        printf("next descriptor %d\n", open("/dev/null", O_RDONLY));
        CHECK(chdir("/"));
        for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
        calls(100000, 2);
    }
    if (is("size-limit")) setrlimit(RLIMIT_FSIZE, &(struct rlimit){65536, 65536}), calls(100000, 2);
    calls(1, 6);
    puts("done");
}
