/* Probes a pointer and an optional kernel, and launches that kernel only if it is there, or anyway. */
#include "setup.h"

int main(int argc, char **) {
    set_up();
    Handle module, optional = NULL;
    int memory_type;
    cuPointerGetAttribute(&memory_type, 2, (Address)&memory_type);
    CHECK(cuModuleLoadData(&module, PTX));
    if (cuModuleGetFunction(&optional, module, "optional") == 0 || argc > 1)
        cuLaunchKernel(optional, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}
