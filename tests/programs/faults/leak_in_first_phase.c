/* A short phase that allocates in each step or once, and then a long one that is sound. */
#include "setup.h"

int main(int argc, char **) {
    Address words = set_up();
    for (int run = 0; run < STEPS; run++) {
        CHECK(step(words));
        if (argc > 1 || run == 0) allocate(BYTES);
    }
    for (int run = 0; run < 10 * STEPS; run++) CHECK(pass_range(words, words + BYTES));
}
