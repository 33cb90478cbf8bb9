/* Captures and instantiates a graph for each token. Only the twin destroys the executable ones. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    for (int token = 0; token < STEPS; token++) {
        Handle graph, exec;
        CHECK(cuStreamBeginCapture_v2(stream, 0));
        CHECK(step(words));
        CHECK(cuStreamEndCapture(stream, &graph));
        CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
        CHECK(cuGraphDestroy(graph));
        CHECK(cuGraphLaunch(exec, stream));
        if (!faulty) CHECK(cuGraphExecDestroy(exec));
    }
    CHECK(cuStreamSynchronize(stream));
}
