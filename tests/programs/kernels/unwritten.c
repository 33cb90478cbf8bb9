/* `unwritten CASE` runs a kernel that reads only what has been written, and with `faulty` one that reads more at line 7.
   `unwritten` lists the cases. It prints what the wait returned and the sum of what the threads read.
   With UNMARKED set, the kernel that fills memory is named `unmarked`, and not `fill`. */
#include "kit.h"

int cuMemcpyDtoD_v2(Address to, Address from, size_t bytes);
int cuMemsetD2D32_v2(Address address, size_t pitch, unsigned value, size_t width, size_t height);

enum { BLOCKS = 2, THREADS = 64, LENGTH = BLOCKS * THREADS, SIZE = 4 * LENGTH };

static int faulty;
static Arguments given;
static Handle module;
static const unsigned ONES[LENGTH] = {[0 ... LENGTH - 1] = 1};

static const char *filler(void) { return getenv("UNMARKED") ? "unmarked" : "fill"; }

/* Has a kernel write the first words of p, which it finds through the memory at `table`. */
static void launch_filler(Address table, unsigned words) {
    Handle fill;
    CHECK(cuModuleGetFunction(&fill, module, filler()));
    CHECK(cuLaunchKernel(fill, 1, 1, 1, words, 1, 1, 0, stream, (void *[]){&table}, NULL));
}

static Address table_of(Address address) {
    Address table = allocate(8);
    CHECK(cuMemcpyHtoD_v2(table, &address, 8));
    CHECK(cuCtxSynchronize());
    return table;
}

static void whole(void) { CHECK(cuMemcpyHtoD_v2(given.p, ONES, SIZE)); }
static void forgotten(void) { faulty ? (void)0 : whole(); }
static void short_copy(void) { CHECK(cuMemcpyHtoD_v2(given.p, ONES, SIZE - faulty)); }
static void short_memset(void) { CHECK(cuMemsetD32_v2(given.p, 1, faulty ? LENGTH / 4 : LENGTH)); }
static void rows(void) { CHECK(cuMemsetD2D32_v2(given.p, 128, 1, 32 - faulty, 4)); }
static void by_kernel(void) { launch_filler(table_of(given.p), LENGTH - faulty); }
static void hidden(void) { short_memset(), given.s[1] = table_of(given.p); }

static void with_a_hole(void) {
    CHECK(cuMemsetD2D32_v2(given.p, 16, 1, 3, LENGTH / 4));
    given.n = faulty;
}

static void as_parameter(void) { given.n = faulty; }

static void shifted_copy(void) {
    Address source = allocate(SIZE);
    CHECK(cuMemcpyHtoD_v2(source, ONES, SIZE));
    CHECK(cuMemcpyDtoD_v2(given.p + 4 * faulty, source, SIZE - 4 * faulty));
}

static void copy_and_kernel(void) {
    launch_filler(table_of(given.p), LENGTH / 2 - faulty);
    CHECK(cuMemcpyHtoD_v2(given.p + SIZE / 2, ONES, SIZE / 2));
}

static void recycled(void) {
    CHECK(cuMemAllocAsync(&given.p, SIZE, stream));
    CHECK(cuStreamSynchronize(stream));
    launch_filler(table_of(given.p), LENGTH);
    if (!faulty) return;
    CHECK(cuMemFreeAsync(given.p, stream));
    CHECK(cuMemAllocAsync(&given.p, SIZE, stream));
}

/* The memory that the graph's kernel writes is allocated only after the graph has been made. */
static void in_a_graph(void) {
    Handle graph, exec;
    Address table = table_of(0);
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    launch_filler(table, LENGTH - faulty);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    given.p = allocate(SIZE);
    CHECK(cuMemcpyHtoD_v2(table, &given.p, 8));
    CHECK(cuCtxSynchronize());
    CHECK(cuGraphLaunch(exec, stream));
}

#define FILLER                                                                                                         \
    ".visible .entry %s(.param .u64 table) { .reg .b64 %%a; .reg .b32 %%t; ld.param.u64 %%a, [table];"                 \
    "ld.global.u64 %%a, [%%a]; mov.u32 %%t, %%tid.x; mad.wide.u32 %%a, %%t, 4, %%a; st.global.u32 [%%a], 1; ret; }"
/* A thread has its word of p at %a, its word of the tile at %mine, and is the block's last if %c and the run is faulty. */
#define START                                                                                                          \
    ".loc 1 5 0\n.reg .b32 %t, %mine, %v, %spare; mov.u32 %t, %tid.x; mov.u32 %mine, tile; mad.lo.u32 %mine, %t, 4, %mine;"    \
    "mad.wide.u32 %a, %i, 4, %p; setp.eq.u32 %c, %t, 63; setp.ne.and.u64 %c, %n, 0, %c;"
#define END "\n.loc 1 9 0\nred.global.add.u32 [%q], %v;"
#define TILE ".shared .align 16 .b8 tile[256];"
#define HERE "\n.loc 1 7 0\n"
#define READ HERE "ld.global.u32 %v, [%a];"
#define READ_TILE "bar.sync 0;" HERE "ld.shared.u32 %v, [%mine];"
#define LOAD                                                                                                           \
    ".func (.param .b32 word) load(.param .b64 from) { .reg .b64 %a; .reg .b32 %w; ld.param.b64 %a, [from];" HERE      \
    "ld.u32 %w, [%a]; st.param.b32 [word], %w; ret; }"

static const struct {
    const char *name;
    void (*prepare)(void);
    const char *declarations, *body;
} CASES[] = {
    {"never-written", forgotten, TILE, READ},
    {"copy-one-byte-short", short_copy, TILE, READ},
    {"memset-in-elements", short_memset, TILE, READ},
    {"gaps-between-rows", rows, TILE, READ},
    {"shifted-copy", shifted_copy, TILE, READ},
    {"kernel-one-word-short", by_kernel, TILE, READ},
    {"copy-and-kernel", copy_and_kernel, TILE, READ},
    {"recycled", recycled, TILE, READ},
    {"written-in-a-graph", in_a_graph, TILE, READ},
    {"same-launch", as_parameter, TILE, "@!%c st.global.u32 [%a], 1; bar.sync 0; xor.b64 %a, %a, 128;" READ},
    {"atomic", forgotten, TILE, "mov.u32 %v, 1;" HERE "red.global.add.u32 [%p], 1;"},
    {"pointer-from-memory", hidden, TILE, "ld.param.u64 %x, [s+8]; ld.global.u64 %x, [%x]; mad.wide.u32 %a, %i, 4, %x;" READ},
    {"in-a-function", short_memset, TILE LOAD, "call (%v), load, (%a);"},
    {"element-of-a-vector", with_a_hole, TILE, "ld.global.v4.u32 {%r2, %v, %r3, %spare}, [%p];" HERE
     "@%c ld.global.v2.u32 {%r0, %r1}, [%p+8]; @%c mov.u32 %v, %r1;"},
    {"member-of-a-word", with_a_hole, TILE, "ld.global.u64 %x, [%p+8]; and.b64 %y, %x, 0xffff; cvt.u32.u64 %v, %y;" HERE
     "@%c ld.global.u64 %a, [%p+8]; @%c shr.u64 %a, %a, 32; @%c cvt.u32.u64 %v, %a;"},
    {"async-copy", short_memset, TILE, HERE "cp.async.ca.shared.global [%mine], [%a], 4; cp.async.wait_all; ld.shared.u32 %v, [%mine];"},
    {"shared-word", as_parameter, TILE, "@!%c st.shared.u32 [%mine], 1;" READ_TILE},
    {"shared-half-a-word", as_parameter, TILE, "st.shared.u16 [%mine], 1; @!%c st.shared.u16 [%mine+2], 0;" READ_TILE},
    {"shared-dynamic", as_parameter, ".extern .shared .align 16 .b8 tile[];", "@!%c st.shared.u32 [%mine], 1;" READ_TILE},
    {"shared-from-the-last-block", as_parameter, TILE,
     "setp.ge.and.u32 %c, %i, 64, %c; @!%c st.shared.u32 [%mine], 1;" READ_TILE},
    {"shared-atomic", as_parameter, TILE, "@!%c st.shared.u32 [%mine], 1; bar.sync 0;" HERE "atom.shared.add.u32 %v, [%mine], 1;"},
    {"shared-in-a-function", as_parameter, TILE LOAD,
     "@!%c st.shared.u32 [%mine], 1; cvt.u64.u32 %x, %mine; cvta.shared.u64 %x, %x; call (%v), load, (%x);"},
};

int main(int count, char **words) {
    faulty = count > 2;
    for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++) {
        if (count == 1) puts(CASES[index].name);
        if (count == 1 || strcmp(CASES[index].name, words[1]) != 0) continue;
        set_up();
        char *declarations, *body;
        CHECK(asprintf(&declarations, "%s\n" FILLER, CASES[index].declarations, filler()) < 0);
        CHECK(asprintf(&body, "%s%s%s", START, CASES[index].body, END) < 0);
        Handle probe;
        CHECK(cuModuleLoadData(&module, module_with(declarations, body)));
        CHECK(cuModuleGetFunction(&probe, module, "probe"));
        given = (Arguments){allocate(SIZE), allocate(4), 0, {0, 0}};
        CHECK(cuMemsetD32_v2(given.q, 0, 1));
        CASES[index].prepare();
        CHECK(cuCtxSynchronize());
        CHECK(cuLaunchKernel(probe, BLOCKS, 1, 1, THREADS, 1, 1, 4 * THREADS, stream, PARAMETERS(given), NULL));
        int waited = cuCtxSynchronize();
        printf("%d %u\n", waited, word_at(given.q));
        return 0;
    }
    return count > 1;
}
