/* One rank of a job. Each holds another amount of memory, and the odd ones read a word back in every step. */
#include "../faults/setup.h"

int main(void) {
    int rank = atoi(getenv("RANK"));
    unsigned word;
    Handle graph, exec;
    Address words = set_up();
    CHECK(cuMemFree_v2(allocate((rank + 1) << 20)));
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    CHECK(pass_range(words, words + BYTES));
    CHECK(pass_range(words, words + BYTES));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    for (int run = 0; run < STEPS; run++) {
        CHECK(step(words));
        if (run % 10 == 0) CHECK(cuGraphLaunch(exec, stream));
        if (rank % 2) CHECK(cuMemcpyDtoH_v2(&word, words, sizeof word));
    }
    CHECK(cuStreamSynchronize(stream));
}
