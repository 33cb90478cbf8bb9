/* Frees a block twice, or clears the pointer in between. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    CHECK(cuMemFree_v2(words));
    if (!faulty) words = 0;
    cuMemFree_v2(words);
}
