/* `guarded CASE` writes the last word of an allocation, and `guarded CASE faulty` the word after it. `guarded` lists
   the cases that have such a twin. The others show what a program can see of a canary, or what is left unguarded. */
#include "cases.h"
#include <pthread.h>

int cuMemGetAddressRange_v2(Address *start, size_t *bytes, Address address);
int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, Address address);
int cuMemGetInfo_v2(size_t *free_bytes, size_t *total);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuIpcGetMemHandle(void *handle, Address address);
int cuMemsetD2D16_v2(Address address, size_t pitch, unsigned short value, size_t width, size_t height);
int cuThreadExchangeStreamCaptureMode(int *mode);
int cuGraphGetNodes(Handle graph, Handle *nodes, size_t *count);
int cuMemcpyBatchAsync_v2(Address *dsts, Address *srcs, size_t *sizes, size_t count, void *attributes, size_t *indices,
                          size_t attribute_count, Handle stream);

enum { SIZE = 1000, MANY = 2000, RANGE_SIZE = 12, RELAXED = 2 };

static int faulty;
static Handle probe, context;
static Address other;

static void write_on(Handle on, Address block, size_t bytes) {
    CHECK(run_on(on, probe, (Arguments){block, 0, faulty ? bytes : bytes - 4, {0, 0}}));
}

static Address written(Address block, size_t bytes) {
    write_on(stream, block, bytes);
    return block;
}

static void wait(void) { CHECK(cuCtxSynchronize()); }

static Address on_stream(void) {
    Address block;
    CHECK(cuMemAllocAsync(&block, SIZE, stream));
    return block;
}

static Handle captured(void (*work)(Address), Address block) {
    Handle graph, exec;
    size_t nodes;
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    work(block);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphGetNodes(graph, NULL, &nodes));
    printf("%zu nodes\n", nodes);
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    return exec;
}

static void plain(void) { written(allocate(SIZE), SIZE), wait(); }
static void whole_pages(void) { written(allocate(2 << 20), 2 << 20), wait(); }
static void at_free(void) { CHECK(cuMemFree_v2(written(allocate(SIZE), SIZE))); }
static void at_copy(void) { word_at(written(allocate(SIZE), SIZE)); }
static void stream_ordered(void) { written(on_stream(), SIZE), wait(); }

static void freed_on_stream(void) {
    CHECK(cuMemFreeAsync(written(on_stream(), SIZE), stream));
    on_stream();
    wait();
}

static void pitched(void) {
    Address block;
    size_t pitch;
    CHECK(cuMemAllocPitch_v2(&block, &pitch, 100, 3, 4));
    written(block, 3 * pitch), wait();
}

static void managed(void) {
    Address block;
    CHECK(cuMemAllocManaged(&block, SIZE, 1));
    written(block, SIZE), wait();
}

static void pinned(void) {
    void *block;
    CHECK(cuMemAllocHost_v2(&block, SIZE));
    written((Address)block, SIZE);
    CHECK(cuMemFreeHost(block));
}

static void write_block(Address block) { written(block, SIZE); }

static void in_graph(void) {
    CHECK(cuGraphLaunch(captured(write_block, allocate(SIZE)), stream));
    wait();
}

static void after_reset(void) {
    CHECK(cuDevicePrimaryCtxReset_v2(0));
    set_up();
    probe = probe_in(module_with("", "st.global.u32 [%a], %i;"));
    plain();
}

/* The primary context has another reference. */
static void context_survives(void) {
    Address block = allocate(SIZE);
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuDevicePrimaryCtxRelease_v2(0));
    written(block, SIZE), wait();
}

static void among_many(void) {
    for (int index = 0; index < MANY; index++) allocate(4);
    plain();
    for (int round = 0; round < MANY / 256; round++) wait();
}

static void *churn(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    Handle own = non_blocking_stream();
    for (int time = 0; time < 25; time++) {
        Address block = allocate(SIZE);
        write_on(own, block, SIZE);
        if (time % 2) CHECK(cuStreamSynchronize(own));
        CHECK(cuMemFree_v2(block));
    }
    return unused;
}

static void threads(void) {
    pthread_t workers[4];
    for (int index = 0; index < 4; index++) CHECK(pthread_create(&workers[index], NULL, churn, NULL));
    for (int index = 0; index < 4; index++) CHECK(pthread_join(workers[index], NULL));
    wait();
}

static void suspects(void) {
    Address block = allocate(SIZE);
    CHECK(pass_range(block, block + SIZE));
    wait();
    written(block, SIZE);
    CHECK(step(other));
    wait();
}

static void visible(void) {
    Address block = allocate(SIZE), start, pooled = on_stream();
    size_t sizes[3];
    char host[2 * SIZE] = {0};
    CHECK(cuMemGetAddressRange_v2(&start, &sizes[0], block + 8));
    CHECK(cuPointerGetAttribute(&sizes[1], RANGE_SIZE, pooled));
    CHECK(cuPointerGetAttributes(1, (int[]){RANGE_SIZE}, (void *[]){&sizes[2]}, block));
    printf("%d %zu %zu %zu\n", start == block, sizes[0], sizes[1], sizes[2]);
    printf("%d\n", cuMemGetAddressRange_v2(&start, sizes, block + SIZE));
    for (size_t more = 0; more <= 1; more++) {
        printf("%d ", cuMemcpyHtoD_v2(block, host, SIZE + more));
        printf("%d ", cuMemcpyDtoHAsync_v2(host, block + more, SIZE, stream));
        printf("%d ", cuMemsetD32_v2(block, 0, SIZE / 4 + more));
        printf("%d\n", cuMemsetD2D16_v2(block, SIZE / 2, 0, SIZE / 4, 2 + more));
    }
    wait();
}

static void batch_overrun(void) {
    Address to = allocate(SIZE);
    size_t bytes = SIZE + 4, first = 0;
    unsigned attributes[8] = {1};
    cuMemcpyBatchAsync_v2(&to, &other, &bytes, 1, attributes, &first, 1, stream);
    wait();
}

static void full(void) {
    size_t free_bytes, total;
    CHECK(cuMemGetInfo_v2(&free_bytes, &total));
    allocate(free_bytes);
}

static void exported(void) {
    char handle[64];
    CHECK(cuIpcGetMemHandle(handle, other));
}

static void allocate_and_free(Address block) {
    int mode = RELAXED;
    CHECK(cuMemFreeAsync(written(on_stream(), SIZE), stream));
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
    allocate(SIZE);
    CHECK(cuMemFree_v2(block));
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
}

static void capture(void) {
    CHECK(cuGraphLaunch(captured(allocate_and_free, allocate(SIZE)), stream));
    wait();
}

static void unwaited(void) { written(other, SIZE); }

static void too_many(void) {
    for (int index = 0; index < MANY; index++) allocate(4);
    written(other, SIZE), wait();
}

static void long_queue(void) {
    for (int index = 0; index < 10000; index++) CHECK(pass_range(0, 0));
    wait();
}

/* As the CUDA runtime does, once the driver has ended. */
static void release_context(void) { printf("%d\n", cuDevicePrimaryCtxRelease_v2(0)); }

static const Case CASES[] = {
    TWIN(plain), TWIN(whole_pages), TWIN(at_free), TWIN(at_copy), TWIN(stream_ordered), TWIN(freed_on_stream),
    TWIN(pitched), TWIN(managed), TWIN(pinned), TWIN(in_graph), TWIN(after_reset), TWIN(among_many), TWIN(threads),
    TWIN(context_survives), TWIN(suspects), ALONE(visible), ALONE(batch_overrun), ALONE(full), ALONE(exported),
    ALONE(capture), ALONE(unwaited), ALONE(too_many), ALONE(long_queue), {0},
};

int main(int count, char **words) {
    faulty = count > 2;
    const Case *chosen = chosen_case(CASES, count, words);
    if (getenv("RELEASE_AT_EXIT")) atexit(release_context);
    other = set_up();
    CHECK(cuCtxGetCurrent(&context));
    probe = probe_in(module_with("", "st.global.u32 [%a], %i;"));
    chosen->run();
}
