/* Launches a function after unloading its module, or before. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    Address words = set_up();
    Handle module;
    CHECK(cuModuleLoadData(&module, PTX));
    CHECK(cuModuleGetFunction(&increment, module, "increment"));
    if (faulty) CHECK(cuModuleUnload(module));
    step(words);
    CHECK(cuStreamSynchronize(stream));
    if (!faulty) CHECK(cuModuleUnload(module));
}
