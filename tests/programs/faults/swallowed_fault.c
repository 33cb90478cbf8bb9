/* The second of three kernels gets a null pointer, or a good one. The program ignores error 700 and exits 0. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    pass_range(words, words);
    step(faulty ? 0 : words);
    pass_range(words, words);
    CHECK(cuCtxSynchronize() != (faulty ? 700 : 0));
}
