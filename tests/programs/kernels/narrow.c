/* `narrow BODY OTHER` runs 4 threads on a block p of 256 words, which another block follows directly, and prints the
   greatest word that they read at %x. The 32-bit parameter %d is 256. The other block is `given` too, or `hidden`. */
#include "kit.h"

enum { LENGTH = 256 };

int main(int count, char **words) {
    CHECK(count != 3);
    set_up();
    const char *form = ".version 7.5\n.target sm_70\n.address_size 64\n"
                       ".visible .entry probe(.param .u64 p, .param .u64 out, .param .u32 d, .param .u64 other) {\n"
                       "  .reg .b64 %%p, %%x, %%y; .reg .b32 %%d, %%i, %%j; .reg .pred %%c;\n"
                       "  ld.param.u64 %%p, [p]; ld.param.u32 %%d, [d]; mov.u32 %%i, %%tid.x;\n  %s\n"
                       "  ld.global.u32 %%j, [%%x]; ld.param.u64 %%y, [out]; red.global.max.u32 [%%y], %%j; ret;\n}\n";
    char *text;
    CHECK(asprintf(&text, form, words[1]) < 0);
    Address out = allocate(4), first = allocate(4 * LENGTH), other = allocate(4 * LENGTH);
    CHECK(first + 4 * LENGTH != other);
    CHECK(cuMemsetD32_v2(out, 0, 1));
    CHECK(cuMemsetD32_v2(first, 0, LENGTH));
    CHECK(cuMemsetD32_v2(other, 42, LENGTH));
    Address given = strcmp(words[2], "given") == 0 ? other : 0;
    int distance = LENGTH;
    CHECK(cuLaunchKernel(probe_in(text), 1, 1, 1, 4, 1, 1, 0, stream, (void *[]){&first, &out, &distance, &given}, NULL));
    CHECK(cuCtxSynchronize());
    printf("%u\n", word_at(out));
}
