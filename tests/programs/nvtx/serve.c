/* A warm-up that reads back in each turn, then steps. The arguments name the mistakes to add. */
#include "pool.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static Address words;
static Handle context;

static void *read_back(void *unused) {
    unsigned word;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemcpyDtoH_v2(&word, words, sizeof word));
    return unused;
}

static int has(char **arguments, const char *name) {
    return *arguments && (strcmp(*arguments, name) == 0 || has(arguments + 1, name));
}

int main(int, char **argv) {
    if (fork() == 0) {
        /* A process that makes no CUDA call counts for nothing, whatever it does. */
        static char memory[BYTES];
        nvtxRangePushA("prefill");
        give_back(take(declare((Address)memory, BYTES), (Address)memory, 4));
        give_back((Address)memory);
        raise(SIGKILL);
    }
    wait(NULL);
    words = set_up();
    CHECK(cuCtxGetCurrent(&context));
    nvtxRangePushA("warmup");
    CHECK(cuMemFree_v2(allocate(64 * BYTES)));
    for (int turn = 0; turn < STEPS; turn++) {
        CHECK(pass_range(words, words + BYTES));
        read_back(NULL);
    }
    if (!has(argv, "endless-warmup")) nvtxRangePop();

    nvtxRangePushA("serve");
    for (int turn = 0; turn < STEPS; turn++) {
        char name[32];
        snprintf(name, sizeof name, "decode %d", turn);
        nvtxRangeId_t range = nvtxRangeStartA(name);
        CHECK(step(words));
        if (has(argv, "always") || (turn == 7 && has(argv, "once"))) read_back(NULL);
        if (turn == 7 && has(argv, "scratch")) CHECK(cuMemFree_v2(allocate(2 * BYTES)));
        if (turn == 7 && has(argv, "thread")) {
            pthread_t thread;
            pthread_create(&thread, NULL, read_back, NULL);
            pthread_join(thread, NULL);
        }
        nvtxRangeEnd(range);
    }
    nvtxRangePop();
    read_back(NULL);
    if (has(argv, "graph")) {
        Handle graph, exec;
        nvtxRangePushA("replay");
        nvtxRangePushA("capture");
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        CHECK(step(words));
        CHECK(cuStreamEndCapture(stream, &graph));
        nvtxRangePop();
        CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
        CHECK(cuGraphLaunch(exec, stream));
        nvtxRangePop();
    }
    nvtxRangePushA("idle");
}
