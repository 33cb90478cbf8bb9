/* `guard_pages CASE` reads the last word of a live allocation, and `guard_pages CASE faulty` one that is not the
   program's. `guard_pages` lists the cases that have such a twin. The others print what a program can see of its
   memory. */
#include "cases.h"
#include <sys/wait.h>
#include <unistd.h>

typedef struct { char bytes[64]; } IpcHandle;
int cuMemGetAddressRange_v2(Address *start, size_t *bytes, Address address);
int cuMemGetInfo_v2(size_t *free_bytes, size_t *total);
int cuIpcGetMemHandle(IpcHandle *handle, Address address);
int cuIpcOpenMemHandle_v2(Address *address, IpcHandle handle, unsigned flags);
int cuIpcCloseMemHandle(Address address);
int cuCtxEnablePeerAccess(Handle context, unsigned flags);
int cuCtxDestroy_v2(Handle context);
int cuDeviceGetDefaultMemPool(Handle *pool, int device);
int cuMemPoolGetAttribute(Handle pool, int attribute, void *value);
int cuThreadExchangeStreamCaptureMode(int *mode);
int cuStreamQuery(Handle stream);

enum { SIZE = 4096, ODD = 1000, MIB = 1 << 20, RELAXED = 2, USED_NOW = 7, USED_MOST = 8 };
static const char READ[] = "ld.global.u32 %r2, [%a]; add.u32 %r2, %r2, 1; st.global.u32 [%q], %r2;";

static int faulty;
static char *program;
static Handle probe, context;
static Address result;

static void read_at(Address block, int64_t offset) {
    CHECK(run_on(stream, probe, (Arguments){block, result, offset, {0, 0}})); /* the launch */
}

static void read_end(Address block, size_t bytes) { read_at(block, faulty ? bytes : bytes - 4); }

static Address on_stream(size_t bytes) {
    Address block;
    CHECK(cuMemAllocAsync(&block, bytes, stream));
    CHECK(cuMemsetD32Async(block, 0, bytes / 4, stream));
    return block;
}

static size_t free_memory(void) {
    size_t free_bytes, total;
    CHECK(cuMemGetInfo_v2(&free_bytes, &total));
    return free_bytes;
}

static void plain(void) { read_end(zeros(SIZE), SIZE); }
static void whole_pages(void) { read_end(zeros(4 * MIB), 4 * MIB); }
static void stream_ordered(void) { read_end(on_stream(SIZE), SIZE); }

static void among_others(void) {
    Address block = zeros(SIZE);
    zeros(SIZE);
    CHECK(step(result));
    read_end(block, SIZE);
    step(result);
}

static void pitched(void) {
    Address block;
    size_t pitch;
    CHECK(cuMemAllocPitch_v2(&block, &pitch, 100, 3, 4));
    CHECK(cuMemsetD32_v2(block, 0, 3 * pitch / 4));
    read_end(block, 3 * pitch);
}

static void in_graph(void) {
    Handle graph, exec;
    Address block = zeros(SIZE);
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    read_end(block, SIZE);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK(cuGraphLaunch(exec, stream));
}

/* The driver would give the address to the next allocation. No parameter holds it. */
static void after_free(void) {
    Address block = zeros(SIZE);
    if (faulty) CHECK(cuMemFree_v2(block));
    zeros(SIZE);
    read_at(result, block - result);
}

static void after_free_on_stream(void) {
    Address block = on_stream(SIZE);
    if (faulty) CHECK(cuMemFreeAsync(block, stream));
    CHECK(cuStreamSynchronize(stream));
    on_stream(SIZE);
    read_at(result, block - result);
}

static void describe(Address block, Address address) {
    Address start = block, value;
    size_t bytes = 0;
    int code = cuMemGetAddressRange_v2(&start, &bytes, address);
    printf("%d %d %zu:", code, start == block, bytes);
    static const int ASKED[] = {1, 2, 3, 8, 9, 10, 11, 12, 14, 17};
    for (size_t index = 0; index < sizeof ASKED / sizeof *ASKED; index++) {
        value = 0;
        code = cuPointerGetAttribute(&value, ASKED[index], address);
        printf(" %d/%d", code, value == (Address)context ? -1 : value == block ? -2 : value < MIB ? (int)value : -3);
    }
    uint64_t handle;
    printf(" %d\n", cuMemRetainAllocationHandle(&handle, (void *)address));
}

static void visible(void) {
    static char host[2 * ODD];
    Address block = zeros(ODD), ordered = on_stream(ODD);
    printf("%d %d\n", (int)(block % 512), (int)(ordered % 512));
    describe(block, block), describe(block, block + ODD - 1), describe(block, block + ODD), describe(ordered, ordered);
    printf("%d %d\n", cuMemcpyDtoH_v2(host, block, ODD), cuMemcpyDtoH_v2(host, block, ODD + 1));
    printf("%d %d\n", cuMemFree_v2(block + 4), cuMemFreeHost((void *)block));
    CHECK(cuMemFree_v2(block));
    describe(block, block);
    printf("%d\n", cuMemFree_v2(block));
}

static void figures(void) {
    Handle pool, second;
    uint64_t used, most;
    size_t before = free_memory();
    /* A GPU's free memory falls by whole pages. */
    Address block = zeros(2 * MIB);
    printf("%zu\n", before - free_memory());
    CHECK(cuMemFree_v2(block));
    CHECK(cuMemFreeAsync(on_stream(8 * SIZE), stream));
    on_stream(SIZE);
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuDeviceGetDefaultMemPool(&pool, 0));
    CHECK(cuMemPoolGetAttribute(pool, USED_NOW, &used));
    CHECK(cuMemPoolGetAttribute(pool, USED_MOST, &most));
    printf("%d %d\n", (int)used, (int)most);
    before = free_memory();
    CHECK(cuCtxCreate_v2(&second, 0, 0));
    allocate(64 * MIB);
    CHECK(cuCtxDestroy_v2(second));
    printf("%zu\n", before - free_memory());
}

static void free_waits(void) {
    Address block = zeros(SIZE);
    CHECK(cuMemsetD32Async(block, 1, SIZE / 4, stream));
    CHECK(cuMemFree_v2(block));
    printf("%d\n", cuStreamQuery(stream));
}

static void peer(void) {
    int devices;
    CHECK(cuDeviceGetCount(&devices));
    if (devices < 2) fputs("missing: a second device\n", stderr), exit(1);
    Address early = zeros(SIZE);
    CHECK(cuCtxSynchronize());
    Handle second = second_context();
    CHECK(cuCtxSetCurrent(second));
    CHECK(cuCtxEnablePeerAccess(context, 0));
    Handle there = probe_in(module_with("", READ));
    CHECK(cuCtxSetCurrent(context));
    Address late = zeros(SIZE);
    CHECK(cuCtxSynchronize());
    CHECK(cuCtxSetCurrent(second));
    CHECK(run_on(NULL, there, (Arguments){early, late, 0, {0, 0}}));
    printf("%u\n", word_at(late));
    CHECK(cuCtxSetCurrent(context));
}

static void exported(void) {
    IpcHandle handle;
    int ends[2], status;
    Address block = zeros(ODD);
    CHECK(cuMemsetD32_v2(block, 41, 1));
    CHECK(cuCtxSynchronize());
    CHECK(cuIpcGetMemHandle(&handle, block));
    CHECK(pipe(ends) || write(ends[1], &handle, sizeof handle) != sizeof handle);
    if (fork() == 0) dup2(ends[0], 0), execl(program, program, "importer", NULL), _exit(98);
    CHECK(wait(&status) < 0 || status);
    printf("%u\n", word_at(block + 4));
    CHECK(cuMemFree_v2(block));
}

static void importer(void) {
    IpcHandle handle;
    Address block, start;
    size_t bytes;
    CHECK(read(0, &handle, sizeof handle) != sizeof handle);
    CHECK(cuIpcOpenMemHandle_v2(&block, handle, 1));
    CHECK(cuMemGetAddressRange_v2(&start, &bytes, block + 8));
    printf("%d %zu\n", start == block, bytes);
    CHECK(run_on(stream, probe, (Arguments){block, block + 4, 0, {0, 0}}));
    CHECK(cuIpcCloseMemHandle(block));
}

static void capture(void) {
    Handle graph;
    Address block = zeros(SIZE), other = zeros(SIZE);
    int mode = RELAXED;
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
    printf("%d\n", cuMemFree_v2(block));
    allocate(SIZE);
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
    printf("%d\n", cuStreamEndCapture(stream, &graph));
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    printf("%d\n", cuMemFree_v2(other));
    printf("%d\n", cuStreamEndCapture(stream, &graph));
    CHECK(cuMemFree_v2(other));
}

/* Takes all that it is told is free, a good part of it in small blocks. */
static void full(void) {
    size_t left = free_memory();
    for (int index = 0; index < 1000; index++, left -= SIZE) allocate(SIZE);
    allocate(left);
}

static const Case CASES[] = {
    TWIN(plain), TWIN(whole_pages), TWIN(stream_ordered), TWIN(among_others), TWIN(pitched), TWIN(in_graph),
    TWIN(after_free), TWIN(after_free_on_stream), ALONE(visible), ALONE(figures), ALONE(free_waits), ALONE(peer),
    ALONE(exported), ALONE(importer), ALONE(capture), ALONE(full), {0},
};

int main(int count, char **words) {
    faulty = count > 2, program = words[0];
    const Case *chosen = chosen_case(CASES, count, words);
    result = set_up();
    CHECK(cuCtxGetCurrent(&context));
    probe = probe_in(module_with("", READ));
    chosen->run();
    printf("%d\n", cuCtxSynchronize());
}
