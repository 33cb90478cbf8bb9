/* Uses device 0's stream and module while device 1 is current, or switches back first. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    Handle first, second;
    CHECK(cuCtxGetCurrent(&first));
    second = second_context();
    CHECK(cuCtxSetCurrent(second));
    allocate(BYTES);
    if (!faulty) CHECK(cuCtxSetCurrent(first));
    step(words);
    CHECK(cuStreamSynchronize(stream));
}
