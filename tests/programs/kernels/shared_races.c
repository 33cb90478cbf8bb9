/* `shared_races CASE` runs a correct kernel twice, and `shared_races CASE faulty` one in which the accesses of lines 7
   and 8 race. `shared_races` lists the cases. It prints what the wait returned and a sum of what the threads read. */
#include "kit.h"

enum { BLOCKS = 20, THREADS = 96, DYNAMIC = 4 * THREADS };

/* Thread %t has its own word of the tile at %mine, which starts as 0. It ends by storing %v. */
#define START                                                                                                          \
    ".loc 1 5 0\n.reg .b32 %t, %base, %mine, %its, %v, %w; mov.u32 %t, %tid.x; mov.u32 %base, tile; mov.u32 %v, 0;"    \
    "mad.lo.u32 %mine, %t, 4, %base; st.shared.u32 [%mine], 0; bar.sync 0;\n"
#define END "\n.loc 1 9 0\nmul.wide.u32 %x, %i, 4; add.s64 %x, %p, %x; st.global.u32 [%x], %v;"
#define TILE ".shared .align 16 .b8 tile[384];"
#define FIRST "\n.loc 1 7 0\n"
#define SECOND "\n.loc 1 8 0\n"
/* The word of thread %t ^ bits, or of the thread one warp further on. */
#define PARTNER(bits) "xor.b32 %w, %t, " #bits "; mad.lo.u32 %its, %w, 4, %base;"
#define NEXT_WARP "add.u32 %w, %t, 32; rem.u32 %w, %w, 96; mad.lo.u32 %its, %w, 4, %base;"
#define ONLY(thread) "setp.eq.u32 %c, %t, " #thread "; @%c "
#define WRITE FIRST "st.shared.u32 [%mine], %i;"
#define READ SECOND "ld.shared.u32 %v, [%its];"
#define BLOCK "bar.sync 0;"
#define WARP "bar.warp.sync 0xffffffff;"
#define LOAD                                                                                                           \
    ".func (.param .b32 word) load(.param .b64 from) { .reg .b64 %a; .reg .b32 %w; ld.param.b64 %a, [from];" SECOND    \
    "ld.u32 %w, [%a]; st.param.b32 [word], %w; ret; }"

/* The body is `before`, then `good` or `bad`, then `after`. */
static const struct {
    const char *name, *declarations, *before, *good, *bad, *after;
} CASES[] = {
    {"read-after-write", TILE, NEXT_WARP WRITE, BLOCK, "", READ},
    {"write-after-read", TILE, NEXT_WARP READ, BLOCK, "", WRITE},
    {"write-after-write", TILE, NEXT_WARP WRITE, BLOCK, "", SECOND "st.shared.u32 [%its], %i;"},
    {"within-a-warp", TILE, PARTNER(1) WRITE, WARP, "", READ},
    {"syncwarp-for-syncthreads", TILE, NEXT_WARP WRITE, BLOCK, WARP, READ},
    {"half-a-warp", TILE, PARTNER(16) WRITE "and.b32 %w, %t, 16; shl.b32 %w, 0xffff, %w;", WARP, "bar.warp.sync %w;", READ},
    {"chain-of-masks", TILE, "setp.gt.u32 %c, %t, 3; @%c bra over; mov.u32 %its, %base;" FIRST ONLY(0) "st.shared.u32 [%its], 9;"
     "setp.lt.u32 %c, %t, 2; @%c bar.warp.sync 3; sub.u32 %w, %t, 1; setp.lt.u32 %c, %w, 2;", "@%c bar.warp.sync 6;", "",
     "setp.gt.u32 %c, %t, 1; @%c bar.warp.sync 12;" SECOND ONLY(3) "ld.shared.u32 %v, [%its];" "over:"},
    {"volatile-for-syncwarp", TILE, PARTNER(4) FIRST "st.volatile.shared.u32 [%mine], %i;", WARP, "",
     SECOND "ld.volatile.shared.u32 %v, [%its];"},
    {"refilled-in-a-loop", TILE, NEXT_WARP "mov.u32 %r2, 0; again: add.u32 %r2, %r2, 1;" FIRST "st.shared.u32 [%mine], %r2;" BLOCK READ,
     BLOCK, "", "setp.lt.u32 %c, %r2, 3; @%c bra again;"},
    {"reduction", TILE, "st.shared.u32 [%mine], %i; mov.u32 %v, %i; mov.u32 %r2, 32;" BLOCK
     "again: setp.lt.u32 %c, %t, %r2; mad.lo.u32 %its, %r2, 4, %mine;" SECOND "@%c ld.shared.u32 %w, [%its]; @%c add.u32 %v, %v, %w;"
     FIRST "@%c st.shared.u32 [%mine], %v;", BLOCK, "", "shr.u32 %r2, %r2, 1; setp.ne.u32 %c, %r2, 0; @%c bra again;"},
    {"broadcast", TILE, "mov.u32 %its, %base;" FIRST ONLY(95) "st.shared.u32 [%its], %i;", BLOCK, "", READ},
    {"one-of-many-readers", TILE, "mov.u32 %its, %base;" READ, BLOCK, WARP, FIRST ONLY(95) "st.shared.u32 [%its], 1;"},
    {"atomic-after-clearing", TILE, NEXT_WARP WRITE, BLOCK, "",
     SECOND "red.shared.add.u32 [%its], 1;" BLOCK "red.shared.add.u32 [tile], 1;" BLOCK "ld.shared.u32 %v, [%mine];"},
    {"read-after-atomics", TILE, "mov.u32 %its, %base;" FIRST "atom.shared.add.u32 %w, [%its], 1;", BLOCK, "", READ},
    {"neighbouring-bytes", TILE, "add.u32 %its, %base, %t;" FIRST "st.shared.u8 [%its], %t;", "", "mov.u32 %its, %base;",
     SECOND ONLY(40) "ld.shared.u8 %v, [%its];"},
    {"vector-overlaps-a-word", TILE, FIRST ONLY(3) "st.shared.u32 [%mine], %i;", BLOCK, "", SECOND ONLY(64) "ld.shared.v4.u32 {%r0, %r1, %r2, %v}, [tile];"},
    {"different-values", TILE, "mov.u32 %w, 5;" FIRST ONLY(0) "st.shared.u32 [tile], %w;", "", "mov.u32 %w, 6;",
     "setp.ge.u32 %c, %t, 32;" SECOND "@%c st.shared.u32 [tile], %w;" BLOCK "ld.shared.u32 %v, [tile];"},
    {"in-a-function", TILE LOAD, NEXT_WARP WRITE, BLOCK, "", "cvt.u64.u32 %x, %its; cvta.shared.u64 %x, %x; call (%v), load, (%x);"},
    {"dynamic", ".extern .shared .align 16 .b8 tile[];", NEXT_WARP WRITE, BLOCK, "", READ},
    {"async-copy", TILE, NEXT_WARP FIRST "cp.async.ca.shared.global [%mine], [%q], 4; cp.async.wait_all;", BLOCK, "", READ},
    {"barrier-that-counts", TILE, NEXT_WARP WRITE "setp.eq.u32 %c, %t, 0;", "bar.red.popc.u32 %w, 0, %c;", "", READ},
    {"barrier-of-two-warps", TILE, "setp.ge.u32 %c, %t, 64; @%c bra over;" PARTNER(32) WRITE, "bar.sync 1, 64;", "", READ "over:"},
    {"other-named-barrier", TILE, "setp.ge.u32 %c, %t, 64; @%c bra over;" PARTNER(32) WRITE "shr.u32 %w, %t, 5; add.u32 %w, %w, 1;",
     "bar.sync 1, 64;", "bar.sync %w, 32;", READ "over:"},
    {"chain-of-barriers", TILE, "mov.u32 %its, %base;" FIRST ONLY(0) "st.shared.u32 [%its], 9; setp.lt.u32 %c, %t, 64; @%c bar.sync 1, 64;"
     "setp.lt.u32 %c, %t, 32; @%c bra over; shr.u32 %w, %t, 5; add.u32 %w, %w, 1;", "bar.sync 2, 64;", "bar.sync %w, 32;",
     SECOND ONLY(64) "ld.shared.u32 %v, [%its];" "over:"},
    {"volatile-in-a-loop", TILE, PARTNER(4) "mov.u32 %r2, 0; again:" FIRST "st.volatile.shared.u32 [%mine], %r2;", WARP, "",
     SECOND "ld.volatile.shared.u32 %v, [%its];" WARP "add.u32 %r2, %r2, 1; setp.lt.u32 %c, %r2, 3; @%c bra again;"},
    {"after-some-have-ended", TILE, "setp.ge.u32 %c, %t, 64; @%c ret;" PARTNER(32) WRITE, BLOCK, "", READ},
    {"fence-after-the-race", TILE, NEXT_WARP WRITE, BLOCK, "", READ "membar.gl; atom.global.add.u32 %w, [%q], 0;"},
    {"flag-without-a-fence", TILE, "add.u32 %its, %base, 4;" FIRST ONLY(0) "st.shared.u32 [%its], %i;", "membar.cta;", "",
     "\n.loc 1 9 0\n@%c st.volatile.shared.u32 [tile], 1; setp.ne.u32 %c, %t, 64; @%c bra over;"
     "poll: ld.volatile.shared.u32 %w, [tile]; setp.eq.u32 %c, %w, 0; @%c bra poll; membar.cta;" READ "over:"},
};

int main(int count, char **words) {
    for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++) {
        if (count == 1) puts(CASES[index].name);
        if (count == 1 || strcmp(CASES[index].name, words[1]) != 0) continue;
        set_up();
        char *body;
        const char *middle = count > 2 ? CASES[index].bad : CASES[index].good;
        CHECK(asprintf(&body, "%s%s%s%s%s", START, CASES[index].before, middle, CASES[index].after, END) < 0);
        Handle probe = probe_in(module_with(CASES[index].declarations, body));
        unsigned read[BLOCKS * THREADS], sum = 0;
        Arguments given = {allocate(sizeof read), allocate(4), 0, {0, 0}};
        CHECK(cuMemsetD32_v2(given.p, 0, BLOCKS * THREADS));
        CHECK(cuMemsetD32_v2(given.q, 3, 1));
        CHECK(cuCtxSynchronize());
        for (int time = 0; time < 2; time++)
            CHECK(cuLaunchKernel(probe, BLOCKS, 1, 1, THREADS, 1, 1, DYNAMIC, stream, PARAMETERS(given), NULL));
        int waited = cuCtxSynchronize();
        CHECK(cuMemcpyDtoH_v2(read, given.p, sizeof read));
        for (int thread = 0; thread < BLOCKS * THREADS; thread++) sum = 31 * sum + read[thread];
        printf("%d %u\n", waited, sum);
        return 0;
    }
    return count > 1;
}
