/* A copy fails, and then the wait and the free do, since a kernel has faulted; or none of them. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    unsigned word;
    int expected = faulty ? 700 : 0;
    CHECK(step(faulty ? 0 : words));
    CHECK(cuMemcpyDtoH_v2(&word, words, sizeof word) != expected);
    CHECK(cuStreamSynchronize(stream) != expected);
    CHECK(cuMemFree_v2(words) != expected);
}
