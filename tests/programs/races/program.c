/* `program KERNELS CASE` runs one case on two streams, and with one more argument leaves out the wait that it needs. */
#include "../faults/setup.h"

int cuModuleLoad(Handle *module, const char *path);
int cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags);
int cuMemsetD8Async(Address address, unsigned char value, size_t count, Handle stream);

static Handle module, one, two;

static void launch(const char *name, Handle on, void **parameters) {
    Handle kernel;
    CHECK(cuModuleGetFunction(&kernel, module, name));
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, on, parameters, NULL));
}

static void fill(Handle on, Address words, unsigned offset, unsigned first, unsigned end) {
    launch("fill", on, (void *[]){&words, &offset, &first, &end});
}

static void scatter(Handle on, Address words, unsigned first, unsigned stride) {
    launch("scatter", on, (void *[]){&words, &first, &stride});
}

static void sum(Handle on, Address in, Address out, Address unused) {
    struct { unsigned count; Address in, out, unused; } job = {8, in, out, unused};
    launch("sum", on, (void *[]){&job});
}

static void clear_either(Handle on, Address even, Address odd, unsigned step) {
    launch("clear_either", on, (void *[]){&even, &odd, &step});
}

int main(int argc, char **argv) {
#ifdef IMAGE_ONLY
    /* For a driver that takes no PTX. */
    Handle context;
    CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    Address a = allocate(BYTES);
    CHECK(cuMemsetD8Async(a, 0, BYTES, NULL));
#else
    Address a = set_up();
#endif
    Address b = allocate(BYTES), c = allocate(BYTES), later;
    Handle event;
    static unsigned pageable[WORDS];
    void *pinned;
    int waits = argc == 3;
    one = non_blocking_stream(), two = non_blocking_stream();
    CHECK(cuModuleLoad(&module, argv[1]));
    CHECK(cuMemHostAlloc(&pinned, BYTES, 0));
    CHECK(cuEventCreate(&event, 2));
    CHECK(cuMemsetD8Async(b, 0, BYTES, one));
    CHECK(cuCtxSynchronize());
#define CASE(name) if (!strcmp(argv[2], name))
#define THEN (waits ? order(one, two) : (void)0)
    CASE("write-write") fill(one, a, 0, 0, 64), THEN, fill(two, a, 0, 0, 64);
    CASE("same-offset") fill(one, a, 64, 0, 64), THEN, fill(two, a + 256, 0, 0, 64);
    CASE("later-threads") cuMemsetD8Async(a, 0, BYTES, one), THEN, fill(two, a, 0, 20, 30);
    CASE("read-in-structure") fill(one, a, 0, 0, 64), THEN, sum(two, a, b, 0);
    CASE("write-after-loop") sum(one, a, b, 0), THEN, sum(two, b, c, 0);
    CASE("chosen-buffer") fill(one, b, 0, 0, 64), THEN, clear_either(two, a, b, 1);
    CASE("upload") cuMemcpyHtoDAsync_v2(a, pinned, BYTES, one), THEN, sum(two, a + 512, b, 0);
    CASE("download") fill(one, a, 0, 0, 64), THEN, cuMemcpyDtoHAsync_v2(pinned, a, BYTES, two);
    CASE("cleared-counter") cuMemsetD8Async(a, 0, 4, one), THEN, launch("count", two, (void *[]){&a});
    CASE("read-counter") launch("count", one, (void *[]){&a}), THEN, sum(two, a, b, 0);
    CASE("staged") fill(one, a, 0, 0, 64), THEN, launch("stage", two, (void *[]){&a, &(unsigned){4}});
    CASE("shared-code") fill(one, b, 0, 0, 64), THEN, launch("clear_both", two, (void *[]){&a, &b});
    CASE("table") cuMemsetD8Async(a, 0, BYTES, one), THEN, launch("gather", two, (void *[]){&a, &b});
    CASE("checked-index") cuMemsetD8Async(a, 0, BYTES, one), THEN, launch("put", two, (void *[]){&a, &b});
    CASE("pageable-upload") cuMemcpyHtoD_v2(a, pageable, BYTES), waits && cuStreamSynchronize(NULL), sum(two, a, b, 0);
    CASE("use-before-allocation") cuMemAllocAsync(&later, BYTES, one), fill(one, c, 0, 0, 1), THEN, fill(two, later, 0, 0, 1);
    CASE("free-before-allocation") cuMemAllocAsync(&later, BYTES, one), THEN, cuMemFreeAsync(later, two);
    CASE("never-recorded") {
        fill(one, a, 0, 0, 64);
        if (waits) CHECK(cuEventRecord(event, one));
        CHECK(cuStreamWaitEvent(two, event, 0));
        sum(two, a, b, 0);
    }

    /* Only memcheck's measurements show these. */
    CASE("halo") fill(one, a, 0, 0, 64), THEN, fill(two, a, 63, 0, 64);
    CASE("earlier-chunk") fill(one, a, 0, 8, 64), fill(one, a, 64, 0, 64), THEN, fill(two, a, 0, 16, 32);
    CASE("last-of-stride") scatter(one, a, 0, 2), THEN, fill(two, a, 120, 0, 64);
    CASE("tail-download") fill(one, a, 0, 0, 64), THEN, cuMemcpyDtoHAsync_v2(pinned, a + 200, 100, two);

    /* These are correct with no wait. */
    CASE("interleaved") scatter(one, a, 0, 2), scatter(two, a, 1, 2);
    CASE("between-strides") scatter(one, a, 0, 3), fill(two, a, 4, 0, 2);
    CASE("offsets") fill(one, a, 0, 0, 64), fill(two, a, 64, 0, 64);
    CASE("bounds") fill(one, a, 0, 0, 32), fill(two, a, 0, 32, 64);
    CASE("other-buffer") fill(one, b, 0, 0, 64), clear_either(two, a, b, 2);
    CASE("other-rows") cuMemsetD8Async(a, 0, 32, one), launch("gather", two, (void *[]){&a, &b});
    CASE("polled-counter") launch("count", one, (void *[]){&a}), cuMemcpyDtoHAsync_v2(pinned, a, 4, two);
    CASE("nothing-staged") fill(one, a, 0, 0, 64), launch("stage", two, (void *[]){&a, &(unsigned){0}});
    CASE("readers") sum(one, a, b, 0), sum(two, a, c, 0);
    CASE("stale-field") fill(one, c, 0, 0, 64), sum(two, a, b, c);
    CASE("atomics") launch("count", one, (void *[]){&a}), launch("count", two, (void *[]){&a});
    CASE("variable") fill(one, a, 0, 0, 64), launch("give_turn", one, NULL), launch("await_turn", two, NULL), sum(two, a, b, 0);
    CASE("dummy-race") cuMemAllocAsync(&later, BYTES, one), order(one, two), fill(two, later, 0, 0, 0), cuMemFreeAsync(later, one);
    CASE("freed-dummy") cuMemFree_v2(c), fill(one, c, 0, 0, 0);
    CASE("freed-alternative") cuMemFree_v2(c), clear_either(one, a, c, 2);
    CASE("deep-flag") {
        cuMemsetD8Async(a, 1, BYTES, one), launch("give_flag", one, (void *[]){&b});
        launch("await_flag", two, (void *[]){&b}), cuMemcpyDtoHAsync_v2(pinned, a, BYTES, two);
    }
    CHECK(cuCtxSynchronize());
}
