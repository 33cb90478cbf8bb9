/* Fills words that follow 6 bytes of text, at once or after padding. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address block = set_up();
    cuMemsetD32_v2(block + (faulty ? 6 : 8), 0, 16);
}
