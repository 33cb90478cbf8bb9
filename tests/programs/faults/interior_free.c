/* Frees a cursor into a block, or the block. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up(), cursor = words + 64;
    cuMemFree_v2(faulty ? cursor : words);
}
