/* Correct programs that work beside protected pages. Each must print under --check-host what it does without. */
#include "kit.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>

/* On the page of `download(pinned)`, and past its bytes. */
#define NEIGHBOUR (pinned + WORDS)

static void print_result(void) { printf("%u %u\n", pinned[0], pinned[WORDS - 1]); }

/* From a copy, since a string's page loses its protection. */
static void print_word(const char *word) { puts(memcpy((char[9]){0}, word, 8)); }

static void system_calls(void) {
    int ends[2];
    char *near = (char *)NEIGHBOUR;
    struct iovec out[] = {{near, 3}, {near + 3, 5}}, in = {near + 8, 8};
    ssize_t (*looked_up)(int, const void *, size_t) = dlsym(RTLD_DEFAULT, "write");
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    download(pinned);
    strcpy(near, "neighbo");
    REQUIRE(write(ends[0], near, 8) == 8 && read(ends[1], near + 8, 8) == 8);
    REQUIRE(send(ends[0], near, 8, 0) == 8 && recv(ends[1], near + 8, 8, 0) == 8);
    REQUIRE(writev(ends[0], out, 2) == 8 && readv(ends[1], &in, 1) == 8);
    REQUIRE(sendmsg(ends[0], &(struct msghdr){.msg_iov = out, .msg_iovlen = 2}, 0) == 8);
    REQUIRE(recvmsg(ends[1], &(struct msghdr){.msg_iov = &in, .msg_iovlen = 1}, 0) == 8);
    REQUIRE(looked_up(ends[0], near, 8) == 8 && syscall(SYS_read, ends[1], near + 8, 8) == 8);
    REQUIRE(read(-1, near, 8) == -1 && errno == EBADF);
    REQUIRE(writev(ends[0], (struct iovec *)(size_t)(sink + 8), 1) == -1 && errno == EFAULT);
    print_word(near + 8);
    REQUIRE(access(strcpy(near, "/"), F_OK) == 0 && pipe((int *)near) == 0 && ioctl(ends[1], FIONREAD, near) == 0);
    REQUIRE(clock_gettime(CLOCK_THREAD_CPUTIME_ID, (struct timespec *)near) == 0 && getcwd(near, 1024));
    int queue = msgget(IPC_PRIVATE, 0600);
    *(long *)near = 1;
    REQUIRE(msgsnd(queue, near, 8, 0) == 0 && msgrcv(queue, near + 16, 8, 0, 0) == 8 && !msgctl(queue, IPC_RMID, NULL));

    FILE *file = tmpfile();
    REQUIRE(fwrite(near, PAGE, 4, file) == 4 && fflush(file) == 0 && pread(fileno(file), near + 8, 8, 0) == 8);
    rewind(file);
    REQUIRE(fread(near, PAGE, 4, file) == 4);
    upload(pinned + 8 * PAGE / 4);
    REQUIRE(pwrite(fileno(file), (char *)pinned + 8 * PAGE, BYTES, 0) == BYTES);

    /* The shim cannot tell that this wait covers the copy, so the pages are still protected. */
    Handle other = non_blocking_stream();
    order(stream, other);
    CHECK(cuStreamSynchronize(other));
    REQUIRE(pwrite(fileno(file), (void *)pinned, BYTES, 0) == BYTES);
    print_result();
}

static int pipe_ends[2];
static sem_t is_reading;

static void *read_next_to_it(void *) {
    sem_post(&is_reading);
    REQUIRE(read(pipe_ends[0], (void *)NEIGHBOUR, 4) == 4);
    return NULL;
}

/* The copy is queued while the kernel already has the neighbour's address. */
static void blocked_read(void) {
    pthread_t thread;
    CHECK(pipe(pipe_ends) || sem_init(&is_reading, 0, 0));
    for (int cancels = 0; cancels < 2; cancels++) {
        CHECK(pthread_create(&thread, NULL, read_next_to_it, NULL) || sem_wait(&is_reading) || usleep(20000));
        download(pinned);
        REQUIRE(cancels ? pthread_cancel(thread) == 0 : write(pipe_ends[1], "abc", 4) == 4);
        CHECK(pthread_join(thread, NULL));
        print_word((char *)NEIGHBOUR);
        finish();
    }
}

static sigjmp_buf way_out;
static char *guard, other_stack[1 << 16];

static void on_fault(int, siginfo_t *info, void *) {
    char here;
    printf("at the guard: %d, on its stack: %d\n", info->si_addr == guard, (size_t)(&here - other_stack) < 1 << 16);
    ++*NEIGHBOUR;
    CHECK(mprotect(guard, PAGE, PROT_READ | PROT_WRITE));
}

static void jump_out(int signal) { siglongjmp(way_out, signal); }
static void count_signal(int) { ++*NEIGHBOUR; }

static void hit_the_guard(void) {
    CHECK(mprotect(guard, PAGE, PROT_NONE));
    *(volatile char *)guard = 1;
}

static void own_handlers(void) {
    guard = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction old, before = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    CHECK(sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL));
    CHECK(sigaction(SIGSEGV, &before, NULL));
    *NEIGHBOUR = 0;
    download(pinned);
    hit_the_guard();
    hit_the_guard();

    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = jump_out, .sa_flags = SA_RESETHAND}, &old));
    REQUIRE(old.sa_sigaction == on_fault);
    ++*NEIGHBOUR;
    if (sigsetjmp(way_out, 1) == 0) hit_the_guard();
    REQUIRE(signal(SIGSEGV, count_signal) == SIG_DFL && signal(SIGTRAP, count_signal) == SIG_DFL);
    CHECK(raise(SIGSEGV) || raise(SIGTRAP));
    printf("%u\n", *NEIGHBOUR);
    finish();
    print_result();
}

static void *count_up(void *) {
    for (int count = 0; count < 100; count++) ++*NEIGHBOUR;
    return NULL;
}

static void blocked_signals(void) {
    sigset_t all, now;
    struct sigaction action = {.sa_handler = count_signal};
    *NEIGHBOUR = 0;
    sigfillset(&all);
    action.sa_mask = all;
    CHECK(sigaction(SIGUSR1, &action, NULL) || sigaction(SIGUSR1, NULL, &action));
    download(pinned);
    CHECK(raise(SIGUSR1) || pthread_sigmask(SIG_SETMASK, &all, NULL));
    on_a_thread(count_up);
    count_up(NULL);
    CHECK(sigprocmask(SIG_BLOCK, NULL, &now));
    printf("%u %d %d\n", *NEIGHBOUR, sigismember(&now, SIGSEGV), sigismember(&action.sa_mask, SIGSEGV));
}

static void tick(int) { NEIGHBOUR[8]++; }

static void *pipeline(void *slot) {
    Handle context, own;
    volatile unsigned *mine = pinned + (size_t)slot * 16;
    CHECK(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuStreamCreate(&own, 1));
    Address block = allocate(32);
    for (unsigned round = 0; round < 300; round++) {
        mine[0] = round, mine[8] = 0;
        CHECK(cuMemcpyHtoDAsync_v2(block, (void *)mine, 32, own));
        CHECK(cuMemcpyDtoHAsync_v2((void *)(mine + 8), block, 32, own) || cuStreamSynchronize(own));
        REQUIRE(mine[8] == round);
    }
    return NULL;
}

/* Four threads and a timer's handler share one page. */
static void busy_page(void) {
    pthread_t threads[4];
    signal(SIGALRM, tick);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL));
    for (size_t slot = 0; slot < 4; slot++) CHECK(pthread_create(threads + slot, NULL, pipeline, (void *)slot));
    for (size_t slot = 0; slot < 4; slot++) CHECK(pthread_join(threads[slot], NULL));
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

static void *post_later(void *semaphore) {
    CHECK(usleep(20000) || sem_post(semaphore));
    return NULL;
}

static void neighbouring_lock(void) {
    pthread_t thread;
    sem_t *semaphore = (sem_t *)NEIGHBOUR;
    CHECK(sem_init(semaphore, 0, 0));
    download(pinned);
    CHECK(pthread_create(&thread, NULL, post_later, semaphore) || sem_wait(semaphore) || pthread_join(thread, NULL));
}

/* The C library writes a long string from where it is, and looks for its end from the aligned address below it. */
static void neighbouring_string(void) {
    char *text = (char *)pinned + PAGE - 16;
    FILE *file = tmpfile();
    memset(text, 'x', 8 * PAGE), text[8 * PAGE] = 0;
    download(text - BYTES);
    REQUIRE(fprintf(file, "%s", text) > 0 && fclose(file) == 0);
    finish();
}

static void print_ending(pid_t child) {
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    printf("status %#x\n", status);
}

static void children(void) {
    signal(SIGTRAP, SIG_IGN);
    download(pinned);
    pid_t child = vfork();
    if (child == 0) signal(SIGSEGV, count_signal), _exit(3);
    print_ending(child);
    REQUIRE(signal(SIGSEGV, SIG_DFL) == SIG_DFL && fflush(stdout) == 0);
    if ((child = fork()) == 0) _exit(signal(SIGTRAP, SIG_DFL) == SIG_IGN ? 4 : 5);
    print_ending(child);
    ++*NEIGHBOUR;
}

static void note_result(void *done) {
    print_result();
    sem_post(done);
}

static void host_function(void) {
    sem_t done;
    CHECK(sem_init(&done, 0, 0));
    download(pinned);
    CHECK(cuLaunchHostFunc(stream, note_result, &done) || sem_wait(&done));
    print_result();
}

static void polled_flags(void) {
    volatile unsigned *flag = NEIGHBOUR;
    *flag = 0;
    download(pinned);
    CHECK(cuMemcpyDtoHAsync_v2((void *)flag, words, 4, stream));
    while (*flag != 1) continue;
    print_result();

    CHECK(step(words));
    download(pinned);
    CHECK(cuStreamWriteValue32_v2(stream, (Address)flag, 2, 0));
    while (*flag != 2) continue;
    print_result();
}

/* These calls wait for the device, and the memory is then like any other. */
static void released(void) {
    void *block = aligned_alloc(PAGE, PAGE);
    CHECK(cuMemHostRegister_v2(block, PAGE, 0));
    download(block);
    CHECK(cuMemHostUnregister(block));
    printf("%u %d\n", *(unsigned *)block, chdir(strcpy(block, "/")));
    download(pinned);
    CHECK(cuMemcpyHtoD_v2(words, block, 4));
    print_result();
    upload(pinned);
    CHECK(cuMemFreeHost((void *)pinned));
}

static void small_registered_block(void) {
    char *block = malloc(BYTES), *path = strdup("/");
    CHECK(cuMemHostRegister_v2(block, BYTES, 0));
    download(block);
    printf("%d\n", chdir(path));
}

static void file_buffer(void) {
    FILE *file = fopen("/dev/zero", "r");
    REQUIRE(setvbuf(file, (char *)NEIGHBOUR, _IOFBF, 1024) == 0);
    download(pinned);
    printf("%d\n", fgetc(file));
    fclose(file);
}

static void managed(void) {
    Address shared;
    CHECK(cuMemAllocManaged(&shared, BYTES, 1));
    CHECK(cuMemcpyAsync(shared, words, BYTES, stream));
    finish();
    printf("%u\n", *(unsigned *)shared);
}

/* No case of the GPU suite, since it ends by SIGSEGV. */
static void crash(void) {
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
    guard = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    download(pinned);
    hit_the_guard();
}

static const Case CASES[] = {
    {"system-calls", system_calls},
    {"blocked-read", blocked_read},
    {"own-handlers", own_handlers},
    {"blocked-signals", blocked_signals},
    {"busy-page", busy_page},
    {"neighbouring-lock", neighbouring_lock},
    {"neighbouring-string", neighbouring_string},
    {"children", children},
    {"host-function", host_function},
    {"polled-flags", polled_flags},
    {"released", released},
    {"small-registered-block", small_registered_block},
    {"file-buffer", file_buffer},
    {"managed", managed},
    {"CRASH", crash},
};

int main(int argc, char **argv) { return run_case(CASES, sizeof CASES / sizeof *CASES, argc, argv); }
