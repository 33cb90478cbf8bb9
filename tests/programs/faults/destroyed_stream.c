/* Launches on a stream and waits for it after destroying it, or before. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    if (faulty) CHECK(cuStreamDestroy_v2(stream));
    step(words);
    cuStreamSynchronize(stream);
    cuStreamDestroy_v2(stream);
}
