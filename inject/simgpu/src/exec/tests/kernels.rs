//! Memory, calls and threads that work together.

use super::{HEADER, Kernel, compile, each, per_thread};

#[test]
fn describes_kernels_and_globals() {
    let source = format!(
        "{HEADER}.const .align 8 .s16 table[][2] = {{{{1, -2}}, {{3}}}}; .global .f32 scale = 1.5; .global .b8 zeros[3];
         .shared .b8 flag; .shared .u64 total; .shared .b8 unused[100];
         .func helper() {{ st.shared.u64 [total], 0; }}
         .entry first(.param .u8 a, .param .f64 b) .maxntid 8, 4 {{ st.shared.u8 [flag], 1; call helper; }}
         .entry second() {{}}"
    );
    let program = compile(&source).unwrap();
    let kernels: Vec<_> =
        program.kernels().iter().map(|k| (&*k.name, &*k.parameters, k.shared_bytes, k.max_threads)).collect();
    assert_eq!(kernels, [("first", &[(0, 1), (8, 8)][..], 16, Some(32)), ("second", &[], 0, None)]);
    let globals: Vec<_> = program.globals().iter().map(|g| (&*g.name, g.size, g.align, &*g.initial)).collect();
    let table = [1, 0, 0xfe, 0xff, 3, 0, 0, 0];
    assert_eq!(globals, [("table", 8, 8, &table[..]), ("scale", 4, 4, &[0, 0, 0xc0, 0x3f]), ("zeros", 3, 1, &[0; 3])]);
}

#[test]
fn every_thread_of_a_grid_runs_once() {
    let body = "mad.lo.u32 %r0, %ctaid.z, %nctaid.y, %ctaid.y; mad.lo.u32 %r0, %r0, %nctaid.x, %ctaid.x;
        mad.lo.u32 %r0, %r0, %ntid.z, %tid.z; mad.lo.u32 %r0, %r0, %ntid.y, %tid.y; mad.lo.u32 %r0, %r0, %ntid.x, %t;
        mad.wide.u32 %own, %r0, 4, %data; mad.lo.u32 %r1, %warpid, 32, %laneid; red.add.u32 [%own], %r1;";
    let kernel = Kernel { grid: [2, 3, 2], block: [5, 3, 4], ..Kernel::new(0, body) };
    assert_eq!(kernel.run(&[1; 720]).unwrap(), each(720, |index| 1 + index % 60));
}

#[test]
fn loads_extend_and_vectors_keep_their_order() {
    let body = "ld.global.nc.v4.s8 {%r0, %r1, %r2, _}, [%data]; ld.global.u16 %r3, [%data+2];
        st.global.v4.b32 [%data], {%r0, %r1, %r2, %r3}; st.global.v2.b8 [%data+18], {0x111, 0x22};";
    let expected = [1, 0xffff_ff80, 0x7f, 0xff7f, 0x2211_0009];
    assert_eq!(Kernel::new(1, body).run(&[0xff7f_8001, 0, 0, 0, 9]).unwrap(), expected);
}

#[test]
fn generic_addresses_reach_every_space() {
    let body = ".local .u32 own[2]; .shared .u32 common[2];
        cvta.local.u64 %d0, own; st.u32 [%d0+4], 1; ld.local.u32 %r0, own[1];
        cvta.shared.u64 %d1, common[1]; st.u32 [%d1], 20; cvta.to.shared.u64 %d2, %d1; ld.shared.u32 %r1, [%d2];
        cvta.const.u64 %d3, table; ld.u32 %r2, [%d3+4];
        isspacep.shared %p0, %d1; isspacep.global %p1, %d0; set.ne.and.u32.b32 %r3, 0, 1, %p0; @%p1 trap;
        st.v4.u32 [%data], {%r0, %r1, %r2, %r3};";
    let kernel = Kernel { preamble: ".const .u32 table[] = {0, 300};", ..Kernel::new(1, body) };
    assert_eq!(kernel.run(&[0; 4]).unwrap(), [1, 20, 300, u32::MAX]);
}

#[test]
fn a_barrier_orders_static_and_dynamic_shared_memory() {
    let body = ".shared .u32 bias; setp.ge.u32 %p0, %t, 70; @%p0 exit;
        st.shared.u32 [bias], 1000; mov.u32 %r1, tile; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t;
        bar.sync 0;
        mad.lo.u32 %r2, %t, -4, %r1; ld.shared.u32 %r0, [%r2+276]; ld.shared.u32 %r3, [bias];
        add.u32 %r0, %r0, %r3; st.global.u32 [%own], %r0;";
    let kernel =
        Kernel { preamble: ".extern .shared .u32 tile[];", dynamic_shared_bytes: 280, ..Kernel::new(128, body) };
    assert_eq!(kernel.run(&[0; 70]).unwrap(), each(70, |thread| 1069 - thread));
}

#[test]
fn barriers_count_and_reduce() {
    assert_eq!(per_thread(80, "setp.lt.u32 %p0, %t, 50; bar.red.popc.u32 %r0, 0, !%p0"), [30; 80]);
    let halves = "setp.lt.u32 %p0, %t, 70; shr.u32 %r1, %t, 6; barrier.red.popc.aligned.u32 %r0, %r1, 64, %p0";
    assert_eq!(per_thread(128, halves), each(128, |thread| if thread < 64 { 64 } else { 6 }));
}

#[test]
fn a_spinning_thread_lets_others_run() {
    let body = "setp.eq.u32 %p0, %t, 1; @%p0 st.volatile.u32 [%data+4], 7;
        spin: ld.volatile.u32 %r0, [%data+4]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin";
    assert_eq!(per_thread(2, body), [7, 7]);
}

#[test]
fn a_lock_passes_within_and_between_warps() {
    let body = "acquire: atom.exch.b32 %r0, [%data], 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra acquire;
        ld.u32 %r1, [%data+4]; add.u32 %r1, %r1, 1; st.u32 [%data+4], %r1; st.u32 [%data], 0;";
    assert_eq!(Kernel::new(40, body).run(&[0; 2]).unwrap(), [0, 40]);
    let wait_for_last = "setp.eq.u32 %p0, %t, 63; @%p0 st.u32 [%data+252], 7; setp.eq.u32 %p2, %t, 0;
        spin: ld.u32 %r0, [%data+252]; @%p2 add.u32 %r1, %r1, 1; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin";
    assert_eq!(per_thread(64, wait_for_last), [7; 64]);
}

#[test]
fn lanes_stay_in_step_without_a_barrier() {
    // After a loop whose length differs by lane, rotate a value round the warp three times.
    let body = ".shared .u32 ring[32]; mov.u32 %r0, 0;
        count: setp.lt.u32 %p0, %r0, %t; @%p0 add.u32 %r0, %r0, 1; @%p0 bra count;
        mad.lo.u32 %r1, %t, 4, ring; add.u32 %r2, %t, 1; and.b32 %r2, %r2, 31; mad.lo.u32 %r2, %r2, 4, ring;
        mov.u32 %r3, 0;
        turn: st.shared.u32 [%r1], %r0; ld.shared.u32 %r0, [%r2];
        add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 3; @%p0 bra turn";
    assert_eq!(per_thread(32, body), each(32, |t| (t + 3) % 32));
    let odd_lanes = "mov.u32 %r0, 0; and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 1; @%p0 activemask.b32 %r0";
    assert_eq!(per_thread(4, odd_lanes), [0, 10, 0, 10]);
    assert_eq!(per_thread(4, "shfl.bfly.b32 %r0, %t, 1, 31"), [1, 0, 3, 2]);
}

#[test]
fn atomics() {
    let body = "atom.global.add.f32 %r0, [%data], 0.5; sub.s32 %r1, %t, 3; red.min.s32 [%data+4], %r1;
        red.relaxed.gpu.max.u32 [%data+8], %r1; atom.inc.u32 %r0, [%data+12], 3; atom.dec.u32 %r0, [%data+16], 3;
        atom.cas.b32 %r0, [%data+20], -1, 5; setp.eq.s32 %p0, %r0, -1; @%p0 red.add.u32 [%data+24], 1;";
    let found = Kernel::new(10, body).run(&[0, 0, 0, 0, 0, u32::MAX, 0]).unwrap();
    assert_eq!(found, [5f32.to_bits(), -3i32 as u32, u32::MAX, 2, 2, 5, 1]);
}

#[test]
fn shuffles() {
    let shuffled = |mode: &str, rest: &str| per_thread(64, &format!("shfl.sync.{mode}.b32 %r0|%p0, %t, {rest}, -1"));
    assert_eq!(shuffled("down", "3, 31"), each(64, |t| if t % 32 < 29 { t + 3 } else { t }));
    assert_eq!(shuffled("up", "3, 0x1800"), each(64, |t| if t % 8 >= 3 { t - 3 } else { t }));
    assert_eq!(shuffled("bfly", "5, 31"), each(64, |t| t ^ 5));
    assert_eq!(shuffled("idx", "18, 0x101f"), each(64, |t| t / 16 * 16 + 2));
}

#[test]
fn votes_and_reductions_cover_the_lanes_that_exist() {
    let by_warp = |first, second| each(40, move |t| if t < 32 { first } else { second });
    let odd = "and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 1";
    assert_eq!(per_thread(40, &format!("{odd}; vote.sync.ballot.b32 %r0, %p0, -1")), by_warp(0xaaaa_aaaa, 0xaa));
    let all = "setp.gt.u32 %p0, %t, 3; vote.sync.all.pred %p1, %p0, -1; selp.u32 %r0, 1, 0, %p1";
    assert_eq!(per_thread(40, all), by_warp(0, 1));
    assert_eq!(per_thread(40, "redux.sync.add.u32 %r0, %t, -1"), by_warp(496, 284));
    assert_eq!(per_thread(4, &format!("{odd}; match.any.sync.b32 %r0, %r1, 15")), [5, 10, 5, 10]);
    assert_eq!(per_thread(3, "mov.u32 %r0, %lanemask_gt"), [!1, !3, !7]);
}

#[test]
fn tensor_cores_multiply() {
    // With A[i][k] = i + k and B[k][j] = k - j, each lane loads the elements that the manual assigns to it.
    let mut body = "shr.u32 %r14, %t, 2; and.b32 %r15, %t, 3; shl.b32 %r15, %r15, 1;
        add.s32 %r12, %r15, %r14; sub.s32 %r13, %r15, %r14;"
        .to_owned();
    for (register, (base, offset)) in [(12, 0), (12, 8), (12, 8), (12, 16), (13, 0), (13, 8)].into_iter().enumerate() {
        body += &format!(
            "add.s32 %r10, %r{base}, {offset}; cvt.rn.f16.s32 %h0, %r10; add.s32 %r10, %r10, 1;
             cvt.rn.f16.s32 %h1, %r10; mov.b32 %r{register}, {{%h0, %h1}};"
        );
    }
    body += "mov.f32 %r6, 0.5; mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r6, %r7, %r8, %r9},
            {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r6, %r6, %r6, %r6};
        mad.wide.u32 %own, %t, 8, %data; st.v2.b32 [%own], {%r6, %r7}; st.v2.b32 [%own+256], {%r8, %r9};";
    let element = |i: i32, j: i32| (0..16).map(|k| (i + k) * (k - j)).sum::<i32>() as f32 + 0.5;
    let expected = each(128, |index| element(index as i32 / 8, index as i32 % 8).to_bits());
    assert_eq!(Kernel::new(32, &body).run(&[0; 128]).unwrap(), expected);
}

#[test]
fn calls_recurse_with_their_own_frames() {
    let preamble = ".func (.reg .u32 twice) double(.reg .u32 value) { bar.sync 0; add.u32 twice, value, value; }
        .func (.param .b32 result) factorial(.param .b32 n) {
            .reg .u32 %r<2>; .reg .pred %p; .local .u32 saved;
            ld.param.u32 %r0, [n]; st.local.u32 [saved], %r0; st.param.u32 [result], 1;
            setp.eq.u32 %p, %r0, 0; @%p ret;
            sub.u32 %r0, %r0, 1;
            { .param .b32 n; .param .b32 back; st.param.b32 [n], %r0; call.uni (back), factorial, (n);
              ld.param.b32 %r1, [back]; }
            ld.local.u32 %r0, [saved]; mul.lo.u32 %r0, %r0, %r1; st.param.u32 [result], %r0; ret;
        }";
    let body = "call (%r0), factorial, (%t); call (%r0), double, (%r0); st.u32 [%own], %r0;";
    assert_eq!(Kernel { preamble, ..Kernel::new(6, body) }.run(&[0; 6]).unwrap(), [2, 2, 4, 12, 48, 240]);
}

#[test]
fn blocks_scope_their_registers_and_labels() {
    let block = "{ .reg .b32 %r<1>; mov.u32 %r0, 9; bra over; trap; over: add.u32 %r1, %r1, %r0; }";
    assert_eq!(per_thread(1, &format!("mov.u32 %r0, 1; mov.u32 %r1, 0; {block} {block} add.u32 %r0, %r0, %r1")), [19]);
}
