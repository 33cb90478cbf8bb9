/* Reads each parameter's norm back inside each step, or all of them once after the loop. */
#include "setup.h"

enum { PARAMETERS = 12 };

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    Address parameters = allocate(PARAMETERS * BYTES);
    unsigned norms[PARAMETERS];
    for (int run = 0; run < STEPS; run++) {
        CHECK(pass_range(words, words + BYTES));
        for (int parameter = 0; parameter < PARAMETERS; parameter++) {
            CHECK(step(parameters + parameter * BYTES));
            if (faulty) CHECK(cuMemcpyDtoH_v2(norms + parameter, parameters + parameter * BYTES, sizeof *norms));
        }
    }
    CHECK(cuMemcpyDtoH_v2(norms, words, sizeof norms));
}
