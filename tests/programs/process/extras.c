/* Uploads, launches and refused calls on the simulated driver, for the facts that the shim writes beside a call. */
#include "../faults/setup.h"

int main(void) {
    Address words = set_up(), managed;
    unsigned pageable[2] = {1, 2}, *pinned;
    CHECK(cuMemAllocHost_v2((void **)&pinned, sizeof pageable));
    CHECK(cuMemAllocManaged(&managed, sizeof pageable, 1));
    memcpy(pinned, pageable, sizeof pageable);
    CHECK(cuMemcpyHtoD_v2(words, pageable, sizeof pageable));
    CHECK(cuMemcpy(words, (Address)pageable, sizeof pageable));
    CHECK(cuMemcpy(words, (Address)pinned, sizeof pageable));
    pageable[1]++;
    CHECK(cuMemcpyHtoD_v2(words, pageable, sizeof pageable));
    /* No uploads: */
    CHECK(cuMemcpy(words, managed, sizeof pageable));
    CHECK(cuMemcpy(words, words + 8, sizeof pageable));
    CHECK(cuMemcpy((Address)pinned, (Address)pageable, sizeof pageable));

    /* A launch in a capture, and one beside it, must leave it valid. */
    Handle other, graph, exec;
    CHECK(cuStreamCreate(&other, 1));
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    CHECK(step(words));
    CHECK(cuLaunchKernel(increment, 1, 1, 1, 1, 1, 1, 0, other, (void *[]){&words}, NULL));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK(cuGraphLaunch(exec, stream));

    for (int again = 0; again < 2; again++) {
        CHECK(!cuDeviceGet(&(int){0}, 7));
        CHECK(!cuLaunchKernel(increment, 1, 1, 1, 2048, 1, 1, 0, stream, (void *[]){&words}, NULL));
    }
    CHECK(step(words + 4));
}
