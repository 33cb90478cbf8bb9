/* Launches for tools to count. Each thread reads a word; the odd ones then take a branch on line 7 of kernel.cu, and add
   to a word on line 8. The program prints how often that happened to one word. */
#include "kit.h"

/* The last warp of each block is not full. */
enum { THREADS = 250, MOST_BLOCKS = 400 };

static const char BODY[] = "mul.wide.u32 %x, %i, 4; add.s64 %y, %q, %x; ld.global.u32 %r0, [%y];"
                           "and.b32 %r1, %i, 1; setp.eq.u32 %c, %r1, 0; @%c bra even;\n"
                           ".loc 1 8 0\n add.s64 %y, %p, %x; red.global.add.u32 [%y], 1;\n even:";

static Arguments given;

static void launch(Handle function, unsigned blocks, Handle on) {
    CHECK(cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, on, PARAMETERS(given), NULL));
}

/* Two launches of 100,000 threads. */
static void large(Handle probe) {
    launch(probe, MOST_BLOCKS, stream);
    launch(probe, MOST_BLOCKS, stream);
}

/* Nodes of one block and of two, run three times. */
static void graph(Handle probe) {
    Handle captured, exec;
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    launch(probe, 1, stream);
    launch(probe, 2, stream);
    CHECK(cuStreamEndCapture(stream, &captured));
    CHECK(cuGraphInstantiateWithFlags(&exec, captured, 0));
    for (int time = 0; time < 3; time++) CHECK(cuGraphLaunch(exec, stream));
}

/* 300 launches of one block, by turns of two modules' kernels, and by turns on three streams. */
static void turns(Handle probe) {
    Handle probes[] = {probe, probe_in(module_with("", BODY))}, streams[3];
    for (int index = 0; index < 3; index++) CHECK(cuStreamCreate(&streams[index], 1));
    for (int index = 0; index < 300; index++) launch(probes[index % 2], 1, streams[index % 3]);
}

static const struct {
    const char *name;
    void (*run)(Handle probe);
} CASES[] = {{"large", large}, {"graph", graph}, {"turns", turns}};

int main(int count, char **words) {
    set_up();
    given = (Arguments){allocate(4 * THREADS * MOST_BLOCKS), allocate(4 * THREADS * MOST_BLOCKS), 0, {0, 0}};
    CHECK(cuMemsetD32_v2(given.p, 0, THREADS * MOST_BLOCKS));
    CHECK(cuMemsetD32_v2(given.q, 0, THREADS * MOST_BLOCKS));
    CHECK(cuCtxSynchronize());
    for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++) {
        if (count < 2 || strcmp(words[1], CASES[index].name) != 0) continue;
        CASES[index].run(probe_in(module_with("", BODY)));
        CHECK(cuCtxSynchronize());
        printf("%u\n", word_at(given.p + 4));
        return 0;
    }
    return 2;
}
