/* Passes pinned memory to a kernel, before or after freeing it. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    set_up();
    void *pinned;
    CHECK(cuMemAllocHost_v2(&pinned, BYTES));
    if (faulty) CHECK(cuMemFreeHost(pinned));
    CHECK(pass_range((Address)pinned, (Address)pinned + 4));
    CHECK(cuStreamSynchronize(stream));
    if (!faulty) CHECK(cuMemFreeHost(pinned));
}
