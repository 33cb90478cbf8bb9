//! What instrumented code relies on: calls of every form, lanes that come together again, and address spaces.

use super::{Kernel, each, per_thread};

fn per_thread_with(preamble: &str, threads: u32, body: &str) -> Vec<u32> {
    let body = format!("{body}; st.global.b32 [%own], %r0;");
    Kernel { preamble, ..Kernel::new(threads, &body) }.run(&vec![0; threads as usize]).unwrap()
}

#[test]
fn register_and_param_arguments_mix() {
    let preamble = ".file 1 \"a.cu\"
        .func (.reg .u32 sum) mix(.reg .u32 a, .param .u32 b, .param .align 8 .b8 c[16], .reg .pred p);
        .func (.reg .u32 sum) mix(.reg .u32 a, .param .u32 b, .param .align 8 .b8 c[16], .reg .pred p) {
            .reg .u32 %x; .loc 1 2 3
            ld.param.u32 %x, [b]; add.u32 sum, a, %x; ld.param.u32 %x, [c+12]; @p add.u32 sum, sum, %x;
        }";
    let body = ".param .align 8 .b8 c[16]; st.param.u32 [c+12], 100; mov.u32 %r0, 7;
        setp.ne.u32 %p0, %t, 0; setp.eq.and.u32 %p1, %t, 2, %p0; @%p0 call (%r0), mix, (%t, 10, c, %p1)";
    assert_eq!(per_thread_with(preamble, 3, body), [7, 11, 112]);
}

#[test]
fn each_lane_calls_through_its_own_pointer() {
    let preamble = ".shared .u32 kept;
        .func (.param .u32 out) same(.param .u32 in) { .reg .u32 %x; ld.param.u32 %x, [in]; st.param.u32 [out], %x; }
        .func (.reg .u32 out) twice(.reg .u32 in) { st.shared.u32 [kept], in; add.u32 out, in, in; }
        .const .u64 table[] = {same, twice};";
    let body = "and.b32 %r1, %t, 1; mad.wide.u32 %d0, %r1, 8, table; ld.const.u64 %d0, [%d0];
        shape: .callprototype (.param .u32 _) _ (.param .u32 _); call (%r0), %d0, (21), shape;
        activemask.b32 %r1; mad.lo.u32 %r0, %r1, 100, %r0";
    assert_eq!(per_thread_with(preamble, 4, body), [1521, 1542, 1521, 1542]);
}

#[test]
fn a_called_function_sees_the_lanes_that_called_it_and_all_meet_again() {
    // Gives the last active lane's number, plus 100 for each active lane below the caller.
    let preamble = ".func (.reg .u32 out) probe() {
        .reg .b32 %mask, %x; .reg .pred %p;
        activemask.b32 %mask; bar.warp.sync %mask; bfind.u32 %x, %mask; shfl.sync.idx.b32 out, %laneid, %x, 31, %mask;
        setp.eq.u32 %p, 0, 0; vote.sync.ballot.b32 %x, %p, %mask; and.b32 %x, %x, %lanemask_lt; popc.b32 %x, %x;
        mad.lo.u32 out, %x, 100, out; }";
    let odd = "and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 1";
    let either = format!("{odd}; @%p0 bra other; call (%r0), probe; bra done; other: call (%r0), probe; done: ");
    assert_eq!(per_thread_with(preamble, 32, &either), each(32, |t| t / 2 * 100 + 30 + t % 2));
    let again = format!("{odd}; @%p0 bra over; call (%r0), probe; over: call (%r0), probe");
    assert_eq!(per_thread_with(preamble, 32, &again), each(32, |t| t * 100 + 31));
}

#[test]
fn each_generic_address_is_in_one_space() {
    let preamble = ".global .u32 g[2]; .const .u32 c[2] = {0, 9}; .shared .u32 s; .global .u64 to_c = generic(c)+4;";
    let which = "mov.u32 %r0, 0; isspacep.global %p0, %d0; @%p0 add.u32 %r0, %r0, 1;
        isspacep.const %p0, %d0; @%p0 add.u32 %r0, %r0, 2; isspacep.shared %p0, %d0; @%p0 add.u32 %r0, %r0, 4;
        isspacep.local %p0, %d0; @%p0 add.u32 %r0, %r0, 8";
    for (address, expected) in [
        ("cvta.global.u64 %d0, g", 1),
        ("cvta.param.u64 %d0, data", 1),
        ("cvta.const.u64 %d0, c", 2),
        ("ld.global.u64 %d0, [to_c]", 2),
        ("mov.u64 %d1, s; cvta.shared.u64 %d0, %d1", 4),
        (".local .u32 l; cvta.local.u64 %d0, l", 8),
    ] {
        assert_eq!(per_thread_with(preamble, 1, &format!("{address}; {which}")), [expected], "{address}");
    }
    let through = "ld.global.u64 %d0, [to_c]; cvta.to.const.u64 %d0, %d0; ld.const.u32 %r0, [%d0]";
    assert_eq!(per_thread_with(preamble, 1, through), [9]);
}

#[test]
fn an_asynchronous_copy_fills_with_zeros_what_it_does_not_read() {
    let copied = |operands: &str| {
        let body = format!(
            ".shared .align 8 .b8 s[8]; st.shared.u64 [s], -1; setp.eq.u32 %p0, 0, 0; mov.u32 %r1, 5;
             cp.async.ca.shared.global [s], {operands}; cp.async.commit_group; cp.async.wait_group 0;
             ld.shared.u64 %d0, [s]; st.u64 [%data], %d0;"
        );
        Kernel::new(1, &body).run(&[1, 0x302]).unwrap()
    };
    assert_eq!(copied("[%data], 8"), [1, 0x302]);
    assert_eq!(copied("[%data], 8, %r1"), [1, 2]);
    assert_eq!(copied("[%data], 8, !%p0"), [1, 0x302]);
    assert_eq!(copied("[0], 8, %p0"), [0, 0]);
    assert_eq!(copied("[1], 8, 0"), [0, 0]);
    assert_eq!(per_thread(1, ".shared .b8 s[24]; st.shared.u8 [s], 0; mov.u32 %r0, %total_smem_size"), [24]);
}
