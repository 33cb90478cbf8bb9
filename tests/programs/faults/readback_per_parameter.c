/* Reads each parameter's norm back inside each step, or all of them once after the loop. */
#include "setup.h"

enum { PARAMETERS = 12 };

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    unsigned norms[PARAMETERS];
    for (int run = 0; run < STEPS; run++) {
        CHECK(pass_range(words, words + BYTES));
        for (int parameter = 0; parameter < PARAMETERS; parameter++) {
            CHECK(step(words));
            if (faulty) CHECK(cuMemcpyDtoH_v2(norms + parameter, words + 4 * parameter, sizeof *norms));
        }
    }
    CHECK(cuMemcpyDtoH_v2(norms, words, sizeof norms));
}
