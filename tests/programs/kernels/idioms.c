/* `idioms PTX [faulty]` runs each kernel of tests/real-stack/programs/idioms.cu, and prints a hash of its results. */
#include "kit.h"

enum { THREADS = 128, SIZE = 4 * THREADS, MOST_KERNELS = 64 };

int main(int count, char **words) {
    Handle module, kernels[MOST_KERNELS];
    unsigned length, numbers[THREADS];
    int n = THREADS, bad = count > 2;
    set_up();
    CHECK(cuModuleLoad(&module, words[1]));
    CHECK(cuModuleGetFunctionCount(&length, module) || length > MOST_KERNELS);
    CHECK(cuModuleEnumerateFunctions(kernels, length, module));
    for (unsigned kernel = 0; kernel < length; kernel++) {
        Address in = allocate(SIZE), out = zeros(SIZE), raw = allocate(1 << 16);
        for (int index = 0; index < THREADS; index++) numbers[index] = index;
        CHECK(cuMemcpyHtoD_v2(in, numbers, SIZE));
        void *parameters[] = {&in, &out, &raw, &n, &bad};
        CHECK(cuLaunchKernel(kernels[kernel], 1, 1, 1, THREADS, 1, 1, SIZE, NULL, parameters, NULL));
        CHECK(cuMemcpyDtoH_v2(numbers, out, SIZE));
        unsigned hash = 0;
        for (int index = 0; index < THREADS; index++) hash = 31 * hash + numbers[index];
        printf("%u\n", hash);
        CHECK(cuMemFree_v2(in) || cuMemFree_v2(out) || cuMemFree_v2(raw));
    }
}
