/* Launches 2048 threads as one block, or as two. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    unsigned blocks = faulty ? 1 : 2;
    cuLaunchKernel(bounded, blocks, 1, 1, 2048 / blocks, 1, 1, 0, stream, (void *[]){&words, &words}, NULL);
    CHECK(cuStreamSynchronize(stream));
}
