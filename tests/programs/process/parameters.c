/* Passes the text of the variable SECRET to a kernel in a structure and in padding, by each route to a launch. */
#include "../faults/setup.h"

int cuGraphCreate(Handle *graph, unsigned flags);
int cuGraphAddKernelNode_v2(Handle *node, Handle graph, const Handle *after, size_t count, const void *kernel);
int cuGraphKernelNodeSetParams_v2(Handle node, const void *kernel);

static const char MIXED[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                            ".visible .entry mixed(.param .u8 flag, .param .u64 count, .param .align 8 .b8 table[96])"
                            " { ret; }\n";

int main(void) {
    Address live = set_up(), freed = allocate(BYTES), reserved;
    void *pinned;
    CHECK(cuMemAllocHost_v2(&pinned, BYTES));
    CHECK(cuMemAddressReserve(&reserved, 2 << 20, 0, 0, 0));
    CHECK(cuMemFree_v2(freed));
    Handle module, mixed, graph, node;
    CHECK(cuModuleLoadData(&module, MIXED));
    CHECK(cuModuleGetFunction(&mixed, module, "mixed"));

    struct { char flag, padding[7]; uint64_t count; Address kept[5], stack; char text[48]; } all = {
        7, {0}, 0x1122334455667788, {live + 4, live + BYTES, freed, (Address)pinned, reserved + 8}, (Address)&all, {0}};
    memcpy(all.padding, getenv("SECRET"), sizeof all.padding);
    strncpy(all.text, getenv("SECRET"), sizeof all.text - 1);
    size_t size = sizeof all;
    void *each[] = {&all.flag, &all.count, all.kept}, *packed[] = {(void *)1, &all, (void *)2, &size, NULL};
    CHECK(cuLaunchKernel(mixed, 1, 1, 1, 1, 1, 1, 0, stream, NULL, packed));
    CHECK(cuLaunchKernel(mixed, 1, 1, 1, 1, 1, 1, 0, stream, each, NULL));
    struct { Handle function; unsigned geometry[7]; void **each, **packed; Handle kernel, context; } kernel = {
        mixed, {1, 1, 1, 1, 1, 1, 0}, each, NULL, NULL, NULL};
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &kernel));
    CHECK(cuGraphKernelNodeSetParams_v2(node, &kernel));
    CHECK(cuCtxSynchronize());

    /* What a trace may hold of them. */
    memset(all.padding, 0, sizeof all.padding), memset(all.text, 0, sizeof all.text), all.stack = 0;
    for (size_t index = 0; index < size; index++) printf("%02x", ((unsigned char *)&all)[index]);
}
