/* An untyped copy in every step: to the host, or within the device. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up(), other = allocate(BYTES);
    for (unsigned run = 0, word; run < STEPS; run++) {
        CHECK(step(words));
        CHECK(cuMemcpy(faulty ? (Address)&word : other, words, sizeof word));
    }
}
