/* Failures whose cause is in the trace. Most are of a kind that users of CUDA have reported in public. */
#include "kit.h"

CASE(stale_registration) {
    static _Alignas(4096) char buffer[8192];
    CHECK(cuMemHostRegister_v2(buffer, sizeof buffer, 0));
    if (!faulty) CHECK(cuMemHostUnregister(buffer));
    cuMemHostRegister_v2(buffer + 4096, 4096, 0); // stale_registration
}

static void *wait_for_work(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    faulty ? cuCtxSynchronize() : cuStreamSynchronize(t); // spoiled_by_thread
    return unused;
}

CASE(spoiled_by_thread) {
    CHECK(cuStreamBeginCapture_v2(s, RELAXED) || LAUNCH(produce, s, 0, a));
    on_thread(wait_for_work);
    LAUNCH(produce, s, 0, a);
    end_and_replay();
}

CASE(wait_in_capture) {
    CHECK(cuStreamBeginCapture_v2(s, GLOBAL) || LAUNCH(produce, s, 0, a));
    if (faulty) cuStreamSynchronize(s); // wait_in_capture
    end_and_replay();
}

CASE(nested_capture) {
    CHECK(cuStreamBeginCapture_v2(s, GLOBAL) || LAUNCH(produce, s, 0, a));
    if (faulty) cuStreamBeginCapture_v2(s, GLOBAL); // nested_capture
    end_and_replay();
}

CASE(event_from_outside) {
    Handle outside = recorded(t, 0);
    CHECK(cuStreamBeginCapture_v2(s, GLOBAL) || LAUNCH(produce, s, 0, a));
    if (faulty) cuStreamWaitEvent(s, outside, 0); // event_from_outside
    end_and_replay();
}

CASE(unjoined_stream) {
    Handle graph;
    CHECK(cuStreamBeginCapture_v2(s, GLOBAL) || cuStreamWaitEvent(t, recorded(s, 0), 0) || LAUNCH(produce, t, 0, a));
    if (!faulty) CHECK(cuStreamWaitEvent(s, recorded(t, 0), 0));
    cuStreamEndCapture(s, &graph); // unjoined_stream
}

static Handle graph_of(int kernels) {
    Handle graph;
    CHECK(cuStreamBeginCapture_v2(s, GLOBAL));
    while (kernels--) CHECK(LAUNCH(produce, s, 0, a));
    CHECK(cuStreamEndCapture(s, &graph));
    return graph;
}

CASE(update_with_more_nodes) {
    Handle exec, result[3];
    CHECK(cuGraphInstantiateWithFlags(&exec, graph_of(1), 0));
    cuGraphExecUpdate_v2(exec, graph_of(1 + faulty), result); // update_with_more_nodes
    CHECK(cuGraphLaunch(exec, s));
}

CASE(relaunch_with_live_allocation) {
    Handle graph, exec;
    Address scratch;
    CHECK(cuStreamBeginCapture_v2(s, GLOBAL) || cuMemAllocAsync(&scratch, BYTES, s) || cuStreamEndCapture(s, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, !faulty) || cuGraphLaunch(exec, s));
    cuGraphLaunch(exec, s); // relaunch_with_live_allocation
}

CASE(event_without_timing) {
    Handle start = recorded(s, 0), end = recorded(s, faulty ? 2 : 0);
    CHECK(cuStreamSynchronize(s));
    cuEventElapsedTime(&(float){0}, start, end); // event_without_timing
}

CASE(event_never_recorded) {
    Handle start, end;
    CHECK(cuEventCreate(&start, 0) || (!faulty && cuEventRecord(start, s)));
    end = recorded(s, 0);
    CHECK(cuStreamSynchronize(s));
    cuEventElapsedTime(&(float){0}, start, end); // event_never_recorded
}

CASE(export_of_pool_memory) {
    if (faulty) CHECK(cuMemAllocAsync(&a, BYTES, s));
    cuIpcGetMemHandle(host, a); // export_of_pool_memory
}

CASE(no_bytes) {
    cuMemAlloc_v2(&a, faulty ? 0 : 1); // no_bytes
}

CASE(free_of_unset_pointer) {
    cuMemFree_v2(faulty ? 0x44b9cd : 0); // free_of_unset_pointer
}

CASE(pitch_below_width) {
    struct { size_t x, y, type; void *host; Address device; Handle array; size_t pitch; } sides[2] = {
        {.type = 1, .host = host, .pitch = faulty ? 16 : 64}, {.type = 2, .device = a, .pitch = 64}};
    struct { typeof(sides) sides; size_t width, height; } copy = {{sides[0], sides[1]}, 64, 4};
    cuMemcpy2D_v2(&copy); // pitch_below_width
}

CASE(host_pointer) {
    LAUNCH(move, s, faulty ? (Address)host : a, b); // host_pointer
}

CASE(null_pointer) {
    LAUNCH(produce, s, 0, faulty ? 0 : a); // null_pointer
}

static const struct { int type, handles, location, device; char rest[16]; } ON_DEVICE = {.type = 1, .location = 1};
static const int READ_WRITE[] = {1, 0, 3};

static uint64_t physical(void) {
    uint64_t made;
    CHECK(cuMemCreate(&made, GRANULE, &ON_DEVICE, 0));
    return made;
}

static Address mapped(void) {
    Address start;
    CHECK(cuMemAddressReserve(&start, 2 * GRANULE, 0, 0, 0) || cuMemMap(start, GRANULE, 0, physical(), 0));
    return start;
}

CASE(mapping_without_access) {
    Address start = mapped();
    if (!faulty) CHECK(cuMemSetAccess(start, GRANULE, READ_WRITE, 1));
    LAUNCH(produce, s, 0, start); // mapping_without_access
}

CASE(access_beyond_mapping) {
    cuMemSetAccess(mapped(), (1 + faulty) * GRANULE, READ_WRITE, 1); // access_beyond_mapping
}

CASE(mapped_twice) {
    cuMemMap(mapped() + !faulty * GRANULE, GRANULE, 0, physical(), 0); // mapped_twice
}

CASE(memset_before_mapping) {
    Address start;
    CHECK(cuMemAddressReserve(&start, GRANULE, 0, 0, 0));
    if (!faulty) CHECK(cuMemMap(start, GRANULE, 0, physical(), 0) || cuMemSetAccess(start, GRANULE, READ_WRITE, 1));
    cuMemsetD32_v2(start, 0, 4); // memset_before_mapping
}

CASE(forked_after_init) {
    if (fork()) wait(NULL);
    else exit(faulty && !cuInit(0)); // forked_after_init
}

CASE(event_for_processes_with_timing) {
    cuEventCreate(&(Handle){0}, faulty ? 4 : 6); // event_for_processes_with_timing
}

CASE(managed_without_flags) {
    cuMemAllocManaged(&(Address){0}, BYTES, !faulty); // managed_without_flags
}

CASE(destroyed_primary) {
    if (faulty) cuCtxDestroy_v2(context); // destroyed_primary
}

CASE(no_arguments) {
    cuLaunchKernel(kernel("produce"), 1, 1, 1, 1, 1, 1, 0, s, faulty ? NULL : (void *[]){&a, &b}, NULL); // no_arguments
}

CASE(unregistered_twice) {
    void *page = aligned_alloc(4096, 4096);
    CHECK(cuMemHostRegister_v2(page, 4096, 0) || cuMemHostUnregister(page));
    if (faulty) cuMemHostUnregister(page); // unregistered_twice
}
