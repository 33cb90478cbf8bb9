/* Calls on the null driver whose arguments need care, and prints how many questions the driver was asked. */
#include "../driver.h"
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

int nullQueries(void);
extern void (*nullAfterUnload)(void);

static const char *PTX = ".version 7.0\n.target sm_50\n.address_size 64\n"
                         ".entry first2(.param .u64 a, .param .u64 b) { ret; }\n"
                         ".entry second1(.param .u64 a) { ret; }\n";

static Handle load(Handle *module, const char *name) {
    Handle function;
    CHECK(cuModuleLoadData(module, PTX));
    CHECK(cuModuleGetFunction(&function, *module, name));
    return function;
}

static char *pages;

/* The same handles and the same name, for a kernel with fewer parameters. */
static char name[] = "first2";
static void reload(void) {
    Handle module, function = load(&module, name);
    name[5] = '1';
    void **last = (void **)(pages + 4096) - 1;
    *last = &module;
    cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, last, NULL);
}

static sigjmp_buf way_out;
static void call(int) { cuInit(3); }
static void jump(int) { siglongjmp(way_out, 1); }

int main(int, char **argv) {
    pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(pages + 4096, 4096, PROT_NONE));
    if (!strcmp(argv[1], "kernels")) {
        Handle module, function = load(&module, "first2");
        uint64_t one = 1, two = 2;
        size_t size = sizeof two;
        for (int run = 0; run < 50; run++) cuLaunchKernel(function, 1, 2, 3, 4, 5, 6, 7, NULL, (void *[]){&one, &two}, NULL);
        /* The handle comes back for a kernel with fewer parameters, whose list ends where readable memory does. */
        CHECK(cuModuleUnload(module));
        function = load(&module, "second1");
        void **last = (void **)(pages + 4096) - 1;
        *last = &one;
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, last, NULL);
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, (void *[]){(void *)1, &two, (void *)2, &size, NULL});
    }
    if (!strcmp(argv[1], "reload")) {
        Handle module, function = load(&module, name);
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&module, &module}, NULL);
        nullAfterUnload = reload;
        CHECK(cuModuleUnload(module));
    }
    if (!strcmp(argv[1], "handler-calls") || !strcmp(argv[1], "handler-jumps")) {
        Handle module, function = load(&module, "none0");
        setenv("NULL_DRIVER_SIGNALS", "1", 1);
        signal(SIGUSR1, strstr(argv[1], "calls") ? call : jump);
        if (!sigsetjmp(way_out, 1)) cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
        cuInit(3);
    }
    if (!strcmp(argv[1], "untyped")) {
        Address known, imported = 0x7100000000;
        CHECK(cuMemAlloc_v2(&known, 4096));
        for (int run = 0; run < 50; run++) {
            cuMemcpy((Address)pages + 4 * run, known, 4);
            cuMemcpy((Address)pages, imported + 4 * run, 4);
        }
    }
    if (!strcmp(argv[1], "churn")) {
        enum { BLOCKS = 1000 };
        char(*blocks)[1 << 20] = (void *)0x7100000000;
        for (int index = 0; index < BLOCKS; index++) {
            int block = index * 7 % BLOCKS;
            CHECK(cuMemHostRegister_v2(blocks[block], sizeof *blocks, 0));
            if (block % 2 == 1) CHECK(cuMemFree_v2((Address)blocks[block]));
            if (block % 4 == 1) CHECK(cuMemHostRegister_v2(blocks[block], sizeof *blocks, 0));
        }
        for (int block = 0; block < BLOCKS; block += 4) CHECK(cuMemFree_v2((Address)blocks[block]));
        for (int block = 0; block < BLOCKS; block++) cuMemcpy((Address)pages, (Address)blocks[block] + 8, 4);
    }
    if (!strcmp(argv[1], "unreadable")) {
        void *bad[] = {NULL, pages + 4096, pages + 4090, (void *)-8};
        for (int index = 0; index < 4; index++) CHECK(cuMemcpy2D_v2(bad[index]) != 1);
    }
    printf("%d\n", nullQueries());
}
