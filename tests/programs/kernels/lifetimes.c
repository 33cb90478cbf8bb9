/* `lifetimes CASE`: memory that comes or goes by other means than an allocation and a free. */
#include "kit.h"

static const char OTHER[] = ".version 7.0\n.target sm_70\n.address_size 64\n.global .u32 answer = 42;\n"
                            ".visible .entry publish(.param .u64 to) { .reg .b64 %to, %at; ld.param.u64 %to, [to];\n"
                            "mov.u64 %at, answer; st.global.u64 [%to], %at; ret; }\n";

int main(int count, char **words) {
    Address block = set_up(), out = allocate(8);
    const char *text = module_with("", "ld.param.u64 %x, [s+8]; ld.global.u64 %x, [%x]; ld.u32 %r0, [%x]; st.u32 [%p], %r0;");
    Handle probe = probe_in(text), module, publish;
    CHECK(cuMemcpyHtoD_v2(out, &block, 8));
    CHECK(run_on(stream, probe, (Arguments){block, 0, 0, {0, out}}));
    CHECK(cuCtxSynchronize());
    if (count > 1 && strcmp(words[1], "later-module") == 0) {
        CHECK(cuModuleLoadData(&module, OTHER));
        CHECK(cuModuleGetFunction(&publish, module, "publish"));
        CHECK(cuLaunchKernel(publish, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&out}, NULL));
    } else {
        out = allocate(1 << 20) + (1 << 19);
        CHECK(cuDevicePrimaryCtxReset_v2(0));
        block = set_up();
        probe = probe_in(text);
    }
    CHECK(run_on(stream, probe, (Arguments){block, 0, 0, {0, out}}));
    CHECK(cuCtxSynchronize());
    printf("%u\n", word_at(block));
}
