/* Replays a graph after freeing its buffer, or before. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    Handle graph, exec;
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    CHECK(step(words));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    if (faulty) CHECK(cuMemFree_v2(words));
    CHECK(cuGraphLaunch(exec, stream));
    cuStreamSynchronize(stream);
}
