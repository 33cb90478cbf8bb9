/* Calls the driver from places that are hard to unwind, as argv[1] says, and prints that it got through. */
#include "../driver.h"
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __aarch64__
enum { PAGE = 65536, STACK = PAGE };
#define ENTER "stp x29, x30, [sp, -16]!"
#define CALL_AND_LEAVE "blr x0\nldp x29, x30, [sp], 16\nret"
#define WILD_BASE "mov x29, 0x7ffffffff000\n.cfi_def_cfa x29, 16\n.cfi_offset x30, -8"
#define NULL_LOAD "mov x29, 0\n.cfi_escape 0x0f, 3, 0x8d, 0, 0x06"
static const unsigned CODE[] = {0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0}; /* ENTER and CALL_AND_LEAVE */
#else
enum { PAGE = 4096, STACK = 8 * PAGE };
#define ENTER "push %rbp"
#define CALL_AND_LEAVE "call *%rdi\npop %rbp\nret"
#define WILD_BASE "movabs $0x7ffffffff000, %rbp\n.cfi_def_cfa %rbp, 16"
#define NULL_LOAD "xor %ebp, %ebp\n.cfi_escape 0x0f, 3, 0x76, 0, 0x06"
static const unsigned char CODE[] = {0x55, 0xff, 0xd7, 0x5d, 0xc3}; /* ENTER and CALL_AND_LEAVE */
#endif

__attribute__((noipa)) static void leaf(void) {
    Address block;
    CHECK(cuMemAlloc_v2(&block, 64));
}

/* Each calls its argument, under unwind rules that are missing or that lie. */
#define CALLER(name, begin, rules, end)                                                                                \
    void name(void (*)(void));                                                                                         \
    __asm__(".text\n.type " #name ",@function\n" #name ":\n" begin "\n" ENTER "\n" rules "\n" CALL_AND_LEAVE "\n"  \
            end "\n.size " #name ",.-" #name);
#define LIAR(name, rules) CALLER(name, ".cfi_startproc", rules, ".cfi_endproc")
CALLER(no_rules, "", "", "")
LIAR(far_frame, ".cfi_def_cfa_offset 0x7ff00000")
LIAR(wild_base, WILD_BASE)
LIAR(no_progress, ".cfi_def_cfa_offset 0")
LIAR(endless, ".cfi_signal_frame\n.cfi_def_cfa_offset 0")
LIAR(null_load, NULL_LOAD)
LIAR(past_the_stack, ".cfi_def_cfa_offset 32768")

static void bad_rules(void) {
    void (*callers[])(void (*)(void)) = {no_rules, far_frame, wild_base, no_progress, endless, null_load, past_the_stack};
    for (size_t index = 0; index < sizeof callers / sizeof *callers; index++) callers[index](leaf);
}

static void generated(void) {
    void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, CODE, sizeof CODE);
    CHECK(mprotect(page, PAGE, PROT_READ | PROT_EXEC));
    __builtin___clear_cache(page, (char *)page + sizeof CODE);
    ((void (*)(void (*)(void)))page)(leaf);
}

static stack_t guarded_stack(void) {
    char *pages = mmap(NULL, PAGE + STACK + 16 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(pages + PAGE, STACK, PROT_READ | PROT_WRITE));
    return (stack_t){.ss_sp = pages + PAGE, .ss_size = STACK};
}

static void coroutine_body(void) {
    leaf();
    bad_rules();
}

static void coroutine(void) {
    static ucontext_t outside, inside;
    getcontext(&inside);
    inside.uc_stack = guarded_stack();
    inside.uc_link = &outside;
    makecontext(&inside, coroutine_body, 0);
    swapcontext(&outside, &inside);
}

static void handler(int) {
    leaf();
}

static void in_handler(void) {
    stack_t stack = guarded_stack();
    CHECK(sigaltstack(&stack, NULL));
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL));
    raise(SIGUSR1);
}

__attribute__((noipa)) static void realigned(int bytes) {
    _Alignas(64) volatile char aligned[64];
    volatile char sized[bytes];
    aligned[0] = sized[0] = 1;
    leaf();
    aligned[1] = sized[0] + aligned[0];
}

__attribute__((noipa)) static void recurse(int depth) {
    depth ? recurse(depth - 1) : leaf();
}

static void reload(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    Address block;
    CHECK(cuMemAlloc_v2(&block, 64));
    CHECK(((int (*)(Address))dlsym(library, "release"))(block));
    CHECK(dlclose(library));
}

static void *in_thread(void *) {
    leaf();
    return NULL;
}

static sem_t holding, done;

static int hold(struct dl_phdr_info *, size_t, void *) {
    sem_post(&holding);
    sem_wait(&done);
    return 1;
}

static void *hold_loader(void *) {
    dl_iterate_phdr(hold, NULL);
    return NULL;
}

int main(int, char **argv) {
    const char *kind = argv[1];
    pthread_t thread;
    Address first;
    CHECK(cuMemAlloc_v2(&first, 32));
    if (!strcmp(kind, "rules")) bad_rules();
    if (!strcmp(kind, "generated")) generated();
    if (!strcmp(kind, "coroutine")) coroutine();
    if (!strcmp(kind, "signal")) in_handler();
    if (!strcmp(kind, "realigned")) realigned(100);
    if (!strcmp(kind, "deep")) recurse(5000);
    if (!strcmp(kind, "reload")) reload("./library.so"), reload("./other_library.so");
    if (!strcmp(kind, "threads"))
        for (int turn = 0; turn < 3; turn++) pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL);
    if (!strcmp(kind, "fork"))
        for (volatile int turn = 0; turn < 2; turn++) {
            if (turn == 1 && fork() != 0) return wait(NULL) < 0;
            leaf();
        }
    if (!strcmp(kind, "locked")) {
        pthread_create(&thread, NULL, hold_loader, NULL);
        sem_wait(&holding);
        alarm(60);
        leaf();
        sem_post(&done);
        pthread_join(thread, NULL);
    }
    puts("through");
}
