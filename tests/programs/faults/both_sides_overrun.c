/* Copies managed memory to pinned memory, with a size that fits both or neither. */
#include "setup.h"

int main(int argc, char **) {
    set_up();
    Address managed;
    void *pinned;
    CHECK(cuMemAllocManaged(&managed, BYTES, 1));
    CHECK(cuMemAllocHost_v2(&pinned, BYTES));
    cuMemcpy((Address)pinned, managed, argc > 1 ? 4 * BYTES : BYTES);
}
