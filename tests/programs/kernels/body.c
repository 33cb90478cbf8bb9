/* `body DECLARATIONS BODY [ENDING]` runs two blocks of 64 threads on zeroed blocks p and q of 16 KiB, three times, and
   prints the first word of p. ENDING is `unwaited`, `private` to ask for the driver's private tables first,
   or `held` to make the stream wait for a value after each launch. */
#include "kit.h"
#include <dlfcn.h>

enum { SIZE = 16 << 10 };

int main(int count, char **words) {
    const char *ending = count > 3 ? words[3] : "";
    set_up();
    if (strcmp(ending, "private") == 0) {
        const void *table, *id[2] = {0};
        ((int (*)(const void **, const void *))dlsym(RTLD_DEFAULT, "cuGetExportTable"))(&table, id);
    }
    Handle probe = probe_in(module_with(words[1], words[2]));
    Arguments given = {allocate(SIZE), allocate(SIZE), 0, {0, 0}};
    CHECK(cuMemsetD32_v2(given.p, 0, SIZE / 4));
    CHECK(cuMemsetD32_v2(given.q, 0, SIZE / 4));
    for (int time = 0; time < 3; time++) {
        CHECK(cuLaunchKernel(probe, 2, 1, 1, 64, 1, 1, 0, stream, PARAMETERS(given), NULL));
        if (strcmp(ending, "unwaited") == 0) return 0;
        if (strcmp(ending, "held") == 0) CHECK(cuStreamWaitValue32_v2(stream, given.q, 0, 0));
        if (cuCtxSynchronize() != 0) return puts("faulted") < 0;
    }
    printf("%u\n", word_at(given.p));
}
