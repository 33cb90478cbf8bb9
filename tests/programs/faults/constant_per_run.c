/* Uploads a batch that changes in each step, and a table that does not: in each step too, or once. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up(), table = allocate(BYTES);
    unsigned host_table[WORDS] = {1, 2, 3};
    for (unsigned run = 0; run < STEPS; run++) {
        CHECK(cuMemcpyHtoD_v2(words, &run, sizeof run));
        if (faulty || run == 0) CHECK(cuMemcpyHtoD_v2(table, host_table, BYTES));
        CHECK(step(words));
    }
    CHECK(cuStreamSynchronize(stream));
}
