/* Replays a graph on remapped memory, then copies across two adjacent mappings, or into the hole after the first. */
#include "setup.h"

enum { PAGE = 2 << 20, PINNED = 1, DEVICE = 1, READ_WRITE = 3 };

static void map(Address address) {
    const int properties[8] = {PINNED, 0, DEVICE, 0}, access[3] = {DEVICE, 0, READ_WRITE};
    uint64_t memory;
    CHECK(cuMemCreate(&memory, PAGE, properties, 0));
    CHECK(cuMemMap(address, PAGE, 0, memory, 0));
    CHECK(cuMemRelease(memory));
    CHECK(cuMemSetAccess(address, PAGE, access, 1));
}

int main(int argc, char **) {
    set_up();
    Address base;
    Handle graph, exec;
    CHECK(cuMemAddressReserve(&base, 2 * PAGE, 0, 0, 0));
    map(base);
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    CHECK(step(base));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK(cuMemUnmap(base, PAGE));
    map(base);
    CHECK(cuGraphLaunch(exec, stream));
    if (argc == 1) map(base + PAGE);
    char host[BYTES];
    cuMemcpyDtoH_v2(host, base + PAGE - BYTES / 2, BYTES);
}
