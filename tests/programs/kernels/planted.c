/* `planted CASE` runs a correct kernel that goes to the very edge; `planted CASE faulty` goes over it.
   `planted` lists the cases. It prints what the wait returned and a sum of its memory. */
#include "kit.h"

enum { SIZE = 1000, EVEN = 1024, DYNAMIC = 64, PAGE = 2 << 20 };

static int faulty;
static Arguments given;
static unsigned blocks = 1, threads = 1, dynamic;

static Address zeroed(size_t bytes) {
    Address address = allocate(bytes);
    CHECK(cuMemsetD32_v2(address, 0, bytes / 4));
    return address;
}

/* Hands the pointer on inside a structure, and in the memory at q. */
static void hide(Address address) {
    given.s[1] = address;
    CHECK(cuMemcpyHtoD_v2(given.q, &address, sizeof address));
}

static void plain(void) { hide(given.p); }
static void null(void) { hide(faulty ? 0 : given.p); }
static void wild(void) { hide(faulty ? 0x123456789000 : given.p); }
static void interior(void) { given.p += 400; }
static void with_dynamic(void) { dynamic = DYNAMIC; }
static void many_threads(void) { blocks = faulty ? 64 : 1, threads = SIZE / 4; }

static void freed(void) {
    Address doomed = allocate(SIZE);
    hide(doomed);
    if (faulty) CHECK(cuMemFree_v2(doomed));
}

static void freed_argument(void) {
    freed();
    given.p = given.s[1];
}

static void freed_in_stream(void) {
    Address doomed;
    CHECK(cuMemAllocAsync(&doomed, SIZE, stream));
    hide(doomed);
    if (faulty) CHECK(cuMemFreeAsync(doomed, stream));
    CHECK(cuStreamSynchronize(stream));
}

static void managed(void) { CHECK(cuMemAllocManaged(&given.p, SIZE, 1)); }
static void stream_ordered(void) { CHECK(cuMemAllocAsync(&given.p, SIZE, stream)); }

static void pinned(void) {
    void *host;
    CHECK(cuMemHostAlloc(&host, SIZE, 2));
    CHECK(cuMemHostGetDevicePointer_v2(&given.p, host, 0));
}

static void registered(void) {
    void *host = aligned_alloc(4096, 4096);
    CHECK(cuMemHostRegister_v2(host, SIZE, 2));
    CHECK(cuMemHostGetDevicePointer_v2(&given.p, host, 0));
}

/* Two mappings side by side, in a reservation with room for three. */
static void mapped(void) {
    int properties[8] = {1, 0, 1, 0}, access[3] = {1, 0, 3};
    CHECK(cuMemAddressReserve(&given.p, 3 * PAGE, 0, 0, 0));
    for (int part = 0; part < 2; part++) {
        uint64_t memory;
        CHECK(cuMemCreate(&memory, PAGE, properties, 0));
        CHECK(cuMemMap(given.p + part * PAGE, PAGE, 0, memory, 0));
    }
    CHECK(cuMemSetAccess(given.p, 2 * PAGE, access, 1));
}

/* p and q are blocks of EVEN bytes with nothing between them. */
static void side_by_side(void) {
    given.q = zeroed(EVEN);
    for (int tries = 0; given.p + EVEN != given.q; tries++) {
        CHECK(tries == 16);
        given.p = given.q, given.q = zeroed(EVEN);
    }
}

static void one_based(void) {
    side_by_side();
    given.p = given.q - 4;
}

static void end_pointer(void) {
    side_by_side();
    given.n = faulty ? -(int64_t)PAGE * 4096 : -EVEN, given.p = given.q;
}

/* The offset has lost its upper bits, and now leads into another block. */
static void wrapped(void) { given.n = faulty ? (int32_t)(given.q - given.p) : 0; }
static void rebased(void) { given.s[1] = given.p + given.n; }

#define SHARED ".shared .align 16 .b8 tile[256];"
#define SHARED_AT "cvt.u32.u64 %r1, %n; mov.u32 %r0, tile; add.u32 %r0, %r0, %r1; "
#define LOADED "ld.global.u64 %x, [%q]; add.s64 %x, %x, %n; "
#define IN_STRUCTURE "ld.param.u64 %x, [s+8]; add.s64 %x, %x, %n; "
#define TABLE ".global .align 4 .b8 table[40];"
#define STORE ".func store(.param .b64 to) { .reg .b64 %t; ld.param.b64 %t, [to];\n.loc 1 7 0\nst.u32 [%t], 5; ret; }"
#define COPY_TO_TILE(from, rest) "mov.u32 %r0, tile; cp.async.ca.shared.global [%r0], " from ", 8" rest "; cp.async.wait_all;"

static const struct {
    const char *name;
    void (*prepare)(void);
    int64_t good, bad;
    const char *declarations, *body;
} CASES[] = {
    {"write-one-byte-past", plain, SIZE - 1, SIZE, "", "st.global.u8 [%a], %h;"},
    {"read-one-byte-past", plain, SIZE - 1, SIZE, "", "ld.global.u8 %h, [%a]; st.global.u8 [%q], %h;"},
    {"write-before-start", plain, 0, -4, "", "st.global.u32 [%a], 7;"},
    {"read-far-away", plain, 0, 1LL << 36, "", "ld.global.nc.u32 %r0, [%a]; st.global.u32 [%q], %r0;"},
    {"constant-offset", plain, 0, 4, "", "st.global.u32 [%a+996], 7;"},
    {"interior-pointer", interior, 596, 600, "", "st.global.u32 [%a], 7;"},
    {"vector-straddles-end", plain, 976, 992, "", "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%a]; st.global.u32 [%q], %r3;"},
    {"vector-store", plain, 992, 1000, "", "st.global.v2.u32 [%a], {%i, %i};"},
    {"atomic", plain, 996, 1000, "", "atom.global.add.u32 %r0, [%a], 1;"},
    {"compare-and-swap", plain, 992, 1000, "", "atom.global.cas.b64 %x, [%a], 0, 1;"},
    {"reduction", plain, 996, 1000, "", "red.global.add.u32 [%a], 1;"},
    {"generic", plain, 996, 1000, "", "st.u32 [%a], 7;"},
    {"predicated", plain, 0, 1, "", "setp.eq.u64 %c, %n, 1; @%c st.global.u32 [%p+1000], 7;"},
    {"negated-predicate", plain, 0, 1, "", "setp.eq.u64 %c, %n, 0; @!%c ld.global.u32 %r0, [%p+1000];"},
    {"loop-one-too-many", plain, 1000, 1004, "",
     "mov.u64 %x, %p; again: st.global.u32 [%x], 7; add.s64 %x, %x, 4; setp.lt.u64 %c, %x, %a; @%c bra again;"},
    {"unguarded-grid", many_threads, 0, 0, "",
     "mul.wide.u32 %x, %i, 4; add.s64 %x, %p, %x; ld.global.u32 %r0, [%x]; add.u32 %r0, %r0, 1; st.global.u32 [%x], %r0;"},
    {"device-function", plain, 996, 1000, STORE, "call store, (%a);"},
    {"pointer-in-structure", plain, 996, 1000, "", IN_STRUCTURE "st.global.u32 [%x], 7;"},
    {"pointer-from-memory", plain, 996, 1000, "", LOADED "st.u32 [%x], 7;"},
    {"null-pointer", null, 16, 16, "", LOADED "ld.u32 %r0, [%x];"},
    {"wild-pointer", wild, 0, 0, "", LOADED "st.global.u32 [%x], 7;"},
    {"freed-argument", freed_argument, 0, 0, "", "st.global.u32 [%a], 7;"},
    {"freed-in-structure", freed, 0, 0, "", IN_STRUCTURE "st.global.u32 [%x], 7;"},
    {"freed-from-memory", freed, 0, 0, "", LOADED "ld.global.u32 %r0, [%x];"},
    {"freed-in-stream", freed_in_stream, 0, 0, "", LOADED "st.global.u32 [%x], 7;"},
    {"into-neighbour", side_by_side, EVEN - 4, EVEN, "", "st.global.u32 [%a], 7;"},
    {"wrapped-offset", wrapped, 0, 0, "", "cvt.u32.u64 %r0, %n; cvt.s64.s32 %x, %r0; add.s64 %x, %p, %x; st.global.u32 [%x], 7;"},
    {"one-based-pointer", one_based, EVEN, 1LL << 36, "", "st.global.u32 [%a], 7;"},
    {"end-pointer", end_pointer, 0, 0, "", "st.global.u32 [%a], 7;"},
    {"rebased-pointer", rebased, 996, 1000, "",
     "ld.param.u64 %x, [s+8]; sub.s64 %x, %x, %p; add.s64 %x, %q, %x; st.global.u32 [%x], 7;"},
    {"either-pointer", plain, 996, 1000, "",
     "setp.ne.u64 %c, %n, 0; selp.b64 %x, %q, %p, %c; add.s64 %x, %x, %n; st.global.u32 [%x], 7;"},
    {"managed", managed, 996, 1000, "", "st.global.u32 [%a], 7;"},
    {"pinned", pinned, 996, 1000, "", "st.global.u32 [%a], 7;"},
    {"registered", registered, 996, 1000, "", "st.global.u32 [%a], 7;"},
    {"stream-ordered", stream_ordered, 996, 1000, "", "st.global.u32 [%a], 7;"},
    {"virtual-memory", mapped, 2 * PAGE - 4, 2 * PAGE, "", "st.global.u32 [%a], 7;"},
    {"module-variable", plain, 36, 40, TABLE, "mov.u64 %x, table; add.s64 %x, %x, %n; st.global.u32 [%x], 7;"},
    {"variable-in-function", plain, 36, 1 << 30, TABLE STORE, "cvta.global.u64 %x, table; add.s64 %x, %x, %n; call store, (%x);"},
    {"shared-store", plain, 252, 256, SHARED, SHARED_AT "st.shared.u32 [%r0], 7;"},
    {"shared-load-before", plain, 0, -4, SHARED, SHARED_AT "ld.shared.u32 %r1, [%r0];"},
    {"shared-atomic", plain, 252, 256, SHARED, SHARED_AT "atom.shared.add.u32 %r1, [%r0], 1;"},
    {"shared-into-neighbour", plain, 252, 256, SHARED ".shared .align 16 .b8 other[256];",
     "st.shared.u32 [other], 1; " SHARED_AT "st.shared.u32 [%r0], 7;"},
    {"shared-generic", plain, 252, 256, SHARED, "cvta.shared.u64 %x, tile; add.s64 %x, %x, %n; st.u32 [%x], 7;"},
    {"shared-in-function", plain, 252, 256, SHARED STORE, "cvta.shared.u64 %x, tile; add.s64 %x, %x, %n; call store, (%x);"},
    {"shared-dynamic", with_dynamic, DYNAMIC - 4, DYNAMIC, ".extern .shared .align 16 .b8 tile[];",
     SHARED_AT "st.shared.u32 [%r0], 7;"},
    {"async-copy-source", plain, 992, 1000, SHARED, COPY_TO_TILE("[%a]", "")},
    {"async-copy-part", plain, 0, 1, SHARED, "cvt.u32.u64 %r1, %n; " COPY_TO_TILE("[%p+1000]", ", %r1")},
    {"async-copy-destination", plain, 248, 256, SHARED,
     SHARED_AT "cp.async.ca.shared.global [%r0], [%p], 8; cp.async.wait_all;"},
    {"last-of-a-run", plain, 988, 992, "",
     "ld.global.u32 %r0, [%a]; ld.global.u32 %r1, [%a+4]; add.u32 %r0, %r0, %r1; st.global.u32 [%a+8], %r0;"},
    {"first-of-a-run", plain, 4, 0, "", "st.global.u32 [%a], 1; st.global.u32 [%a+-4], 2; st.global.u32 [%a+4], 3;"},
    {"moved-within-a-run", plain, 992, 996, "", "st.global.u32 [%a], 1; add.s64 %a, %a, 4; st.global.u32 [%a], 2;"},
    {"guard-within-a-run", plain, 0, 1, "",
     "setp.eq.u64 %c, %n, 2; st.global.u32 [%p], 1; setp.eq.u64 %c, %n, 1; @%c st.global.u32 [%p+1000], 2;"},
    {"index-loaded-in-a-run", plain, 996, 1000, "",
     "cvt.u32.u64 %r0, %n; st.global.u32 [%q], %r0; mov.u64 %x, 0; ld.global.u32 %x, [%q]; add.s64 %x, %p, %x; st.global.u32 [%x], 7;"},
    {"last-of-a-shared-run", plain, 244, 248, SHARED,
     SHARED_AT "st.shared.u32 [%r0], 1; st.shared.u32 [%r0+4], 2; st.shared.u32 [%r0+8], 3;"},
    {"misaligned-in-a-run", plain, 0, 1, "", "setp.ne.u64 %c, %n, 0; st.global.u32 [%p], 1; @%c st.global.u32 [%p+6], 2;"},
    {"misaligned-store", plain, 4, 2, "", "st.global.u32 [%a], 7;"},
    {"misaligned-vector", plain, 16, 8, "", "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%a]; st.global.u32 [%q], %r3;"},
    {"misaligned-shared", plain, 4, 2, SHARED, SHARED_AT "st.shared.u32 [%r0], 7;"},
};

static unsigned sum_of(Address block) {
    unsigned words[SIZE / 4], sum = 0;
    if (cuMemcpyDtoH_v2(words, block, SIZE) != 0) return 0;
    for (int index = 0; index < SIZE / 4; index++) sum = 31 * sum + words[index];
    return sum;
}

int main(int count, char **words) {
    faulty = count > 2;
    for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++) {
        if (count == 1) puts(CASES[index].name);
        if (count == 1 || strcmp(CASES[index].name, words[1]) != 0) continue;
        set_up();
        Handle probe = probe_in(module_with(CASES[index].declarations, CASES[index].body));
        /* Leaves a gap before the first block, whose start would otherwise also be an end pointer. */
        allocate(4);
        Address first = zeroed(SIZE);
        given = (Arguments){first, zeroed(SIZE), faulty ? CASES[index].bad : CASES[index].good, {0, 0}};
        CASES[index].prepare();
        CHECK(cuLaunchKernel(probe, blocks, 1, 1, threads, 1, 1, dynamic, stream, PARAMETERS(given), NULL));
        int waited = cuCtxSynchronize();
        printf("%d %u\n", waited, sum_of(first));
        return 0;
    }
    return count > 1;
}
