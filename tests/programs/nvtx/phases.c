/* A server. For each line of its input it does the phase of that name, in a range of that name, and prints the line. */
#include "pool.h"

enum { MIB = 1 << 20 };

static Address words, cache, gone;
static Handle first, second, exec;

static void read_back(Address from) {
    unsigned word;
    CHECK(cuMemcpyDtoH_v2(&word, from, sizeof word));
}

static void read_in_a_loop(void) {
    for (int turn = 0; turn < STEPS; turn++) {
        CHECK(step(words));
        read_back(words);
    }
}

/* Leaves work whose waits and writes a window does not record, and faults that are not the window's. */
static void warm_up(void) {
    Handle graph;
    words = set_up(), first = non_blocking_stream(), second = non_blocking_stream();
    CHECK(cuMemFree_v2(gone = allocate(64 * MIB)));
    cuMemFree_v2(gone + 4);
    for (int turn = 0; turn < 100; turn++) read_in_a_loop();
    CHECK(cuStreamSynchronize(stream));
    cache = zeros(MIB), gone = zeros(BYTES);
    CHECK(cuStreamSynchronize(NULL));
    CHECK(cuStreamBeginCapture_v2(first, 0));
    CHECK(step_on(first, words));
    CHECK(step_on(first, words));
    CHECK(cuStreamEndCapture(first, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK(cuGraphLaunch(exec, first));
    CHECK(cuStreamSynchronize(first));
    CHECK(cuMemFree_v2(gone));
}

static void serve(void) {
    read_back(cache);
    for (int turn = 0; turn < STEPS; turn++) CHECK(step_on(second, words));
    CHECK(cuGraphLaunch(exec, second));
    CHECK(cuStreamSynchronize(second));
}

static void misbehave(void) {
    read_in_a_loop();
    CHECK(pass_range(gone + 8, 0));
}

static void leak(void) {
    for (int turn = 0; turn < STEPS; turn++) CHECK(step(zeros(BYTES)));
}

int main(void) {
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        *strchr(line, '\n') = 0;
        nvtxRangePushA(line);
        if (strcmp(line, "warm_up") == 0) warm_up();
        if (strncmp(line, "serve", 5) == 0) serve();
        if (strcmp(line, "misbehave") == 0) misbehave();
        if (strcmp(line, "leak") == 0) leak();
        if (strcmp(line, "grow") == 0) allocate(128 * MIB);
        nvtxRangePop();
        puts(line), fflush(stdout);
    }
    return 7;
}
