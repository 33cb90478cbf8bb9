/* A kernel runs off its buffer, or stays inside, and the program ignores the errors that follow. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    unsigned word;
    CHECK(pass_range(words, words));
    CHECK(cuCtxSynchronize());
    CHECK(step(words + 4 * faulty));
    cuMemcpyDtoH_v2(&word, words, sizeof word);
    cuMemFree_v2(words);
}
