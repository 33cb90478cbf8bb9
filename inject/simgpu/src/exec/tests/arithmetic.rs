//! One thread, one result. The expected values are worked out from the PTX manual.

use super::{Kernel, per_thread};

#[track_caller]
fn check(cases: &[(&str, u32)]) {
    for (body, expected) in cases {
        let found = per_thread(1, body)[0];
        assert_eq!(found, *expected, "{body} gave {found:#x}");
    }
}

#[test]
fn integers() {
    check(&[
        ("add.sat.s32 %r0, 0x7fffffff, 5", 0x7fff_ffff),
        ("sub.sat.s32 %r0, -2147483647, 5", 0x8000_0000),
        ("add.u32 %r1, 0xffffffff, 3; shr.u32 %r0, %r1, 1", 1),
        ("mul.hi.u32 %r0, 0x80000000, 6", 3),
        ("mul.hi.s32 %r0, 0x80000000, 6", -3i32 as u32),
        ("mul.wide.s16 %r0, 0xffff, 300", -300i32 as u32),
        ("mad.hi.u32 %r0, 0x80000000, 6, 4", 7),
        ("mul24.lo.s32 %r0, 0x01ffffff, 2", -2i32 as u32),
        ("mul24.hi.u32 %r0, 0x800000, 4", 0x200),
        ("div.s32 %r0, -7, 2", -3i32 as u32),
        ("div.u32 %r0, -7, 2", 0x7fff_fffc),
        ("div.s32 %r0, 0x80000000, -1", 0x8000_0000),
        ("div.u32 %r0, 1, 0", u32::MAX),
        ("rem.s32 %r0, -7, 2", u32::MAX),
        ("abs.s32 %r0, 0xfffffffe", 2),
        ("min.s32 %r0, -1, 1", u32::MAX),
        ("min.u32 %r0, -1, 1", 1),
        ("sad.s32 %r0, -3, 4, 10", 17),
        ("dp4a.s32.u32 %r0, 0x010203ff, 0x010101ff, 1000", 751),
        ("dp2a.hi.u32.s32 %r0, 0x00020003, 0xff050000, 0", 13),
        ("mov.b32 %r1, -1; add.cc.u32 %r1, %r1, 1; addc.cc.u32 %r2, -1, 0; addc.u32 %r0, 5, 6", 12),
        ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 2", 2),
        ("mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0", u32::MAX),
    ]);
}

#[test]
fn bits() {
    check(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shr.s32 %r0, 0x80000000, 99", u32::MAX),
        ("shr.u32 %r0, -1, 99", 0),
        ("shf.l.wrap.b32 %r0, 0xab000000, 0x12, 40", 0x12ab),
        ("shf.r.clamp.b32 %r0, 1, 2, 40", 2),
        ("popc.b32 %r0, -1", 32),
        ("clz.b32 %r0, 0", 32),
        ("clz.b64 %r0, 1", 63),
        ("brev.b32 %r0, 3", 0xc000_0000),
        ("bfind.s32 %r0, -9", 3),
        ("bfind.shiftamt.u32 %r0, 16", 27),
        ("bfind.u32 %r0, 0", u32::MAX),
        ("bfe.u32 %r0, 0xabcd, 4, 8", 0xbc),
        ("bfe.s32 %r0, 0xabcd, 4, 8", 0xffff_ffbc),
        ("bfe.s32 %r0, 0x80000000, 28, 8", 0xffff_fff8),
        ("bfi.b32 %r0, 0xfab, 0x1111, 4, 8", 0x1ab1),
        ("prmt.b32 %r0, 0x332211f0, 0x77665544, 0x8471", 0xff44_7711),
        ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, (0xf0 & 0xcc) ^ 0xaa", 0x6a),
        ("cnot.b32 %r0, 0", 1),
        ("mov.b32 %r0, {-1, 2}", 0x0002_ffff),
        ("mov.b64 {_, %r0}, 0x1234567800000000", 0x1234_5678),
        (".reg .v2 .b32 v; mov.v2.b32 v, {1, 2}; mov.v2.b32 v, {v.y, v.x}; mov.b32 %r0, v.y", 1),
    ]);
}

#[test]
fn floats() {
    check(&[
        ("add.rn.f32 %r0, 1.0, 0f33800000", 0x3f80_0000),
        ("add.rp.f32 %r0, 1.0, 0f00000001", 0x3f80_0001),
        ("sub.rz.f32 %r0, 1.0, 0f00000001", 0x3f7f_ffff),
        ("sub.rm.f32 %r0, 1.0, 1.0", 0x8000_0000),
        ("mul.rz.f32 %r0, 0f7F000000, 4.0", 0x7f7f_ffff),
        ("mul.rm.f32 %r0, 0f7F000000, -4.0", 0xff80_0000),
        ("mul.f32 %r0, 0f00800000, -0.5", 0x8040_0000),
        ("mul.ftz.f32 %r0, 0f00800000, -0.5", 0x8000_0000),
        ("add.sat.f32 %r0, 0.75, 0.75", 0x3f80_0000),
        ("add.sat.f32 %r0, 0f7FC00000, 0.75", 0),
        ("fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000),
        ("div.rn.f32 %r0, 1.0, 3.0", 0x3eaa_aaab),
        ("div.rz.f32 %r0, 1.0, -3.0", 0xbeaa_aaaa),
        ("sqrt.rp.f32 %r0, 2.0", 0x3fb5_04f4),
        ("rsqrt.approx.f32 %r0, 4.0", 0x3f00_0000),
        ("ex2.approx.ftz.f32 %r0, 3.0", 0x4100_0000),
        ("lg2.approx.f32 %r0, 0.0", 0xff80_0000),
        ("min.f32 %r0, 0f7FC00000, 2.0", 0x4000_0000),
        ("min.NaN.f32 %r0, 2.0, 0f7FC00000", 0x7fff_ffff),
        ("min.f32 %r0, 0.0, -0.0", 0x8000_0000),
        ("copysign.f32 %r0, -1.0, 2.0", 0xc000_0000),
        ("mov.b32 %r1, 0x3c004000; add.f16x2 %r0, %r1, %r1", 0x4000_4400),
        ("mov.b32 %r1, 0x4040c000; mov.b32 %r2, 0x3f803f80; fma.rn.relu.bf16x2 %r0, %r1, %r2, %r2", 0x4080_0000),
    ]);
}

#[test]
fn conversions() {
    check(&[
        ("cvt.s32.s8 %r0, 0x180", 0xffff_ff80),
        ("cvt.u8.s32 %r0, -1", 0xff),
        ("cvt.sat.u8.s32 %r0, -1", 0),
        ("cvt.sat.s8.u32 %r0, 300", 127),
        ("cvt.rni.s32.f32 %r0, 2.5", 2),
        ("cvt.rmi.s32.f32 %r0, -2.5", -3i32 as u32),
        ("cvt.rzi.u32.f32 %r0, -2.5", 0),
        ("cvt.rzi.s32.f32 %r0, 1e20", 0x7fff_ffff),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000", 0),
        ("cvt.rzi.s32.f64 %r0, 0d7FF8000000000000", 0x8000_0000),
        ("cvt.rpi.f32.f32 %r0, -0.5", 0x8000_0000),
        ("cvt.rn.f32.u32 %r0, -1", 0x4f80_0000),
        ("cvt.rz.f32.u32 %r0, -1", 0x4f7f_ffff),
        // Rounding to f64 first would make this a tie, and lose the last bit.
        ("cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5f00_0001),
        ("cvt.rn.f16x2.f32 %r0, 1.0, 65520.0", 0x3c00_7c00),
        ("cvt.rn.satfinite.f16x2.f32 %r0, -1e9, 65520.0", 0xfbff_7bff),
        ("cvt.rz.bf16x2.f32 %r0, 0f3F80FFFF, 0fBF80FFFF", 0x3f80_bf80),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3f80_2000),
        ("mov.b16 %h0, 1; cvt.ftz.f32.f16 %r0, %h0", 0x3380_0000),
    ]);
}

#[test]
fn comparisons() {
    check(&[
        ("set.lt.u32.s32 %r0, -1, 1", u32::MAX),
        ("set.lo.u32.u32 %r0, -1, 1", 0),
        ("set.ne.f32.f32 %r0, 0f7FC00000, 1.0", 0),
        ("set.neu.f32.f32 %r0, 0f7FC00000, 1.0", 0x3f80_0000),
        ("set.eq.ftz.u32.f32 %r0, 0f00000001, -0.0", u32::MAX),
        ("mov.pred %p0, 1; setp.gt.and.s32 %p0|%p1, 1, 2, %p0; selp.u32 %r0, 7, 8, %p1", 7),
        ("mov.pred %p0, 0; setp.eq.xor.s32 %p1, 1, 1, !%p0; mov.u32 %r0, 1; @!%p1 mov.u32 %r0, 2", 2),
        ("slct.u32.f32 %r0, 7, 8, -0.0", 7),
        ("testp.subnormal.f32 %p0, 0f00000001; selp.u32 %r0, 7, 8, %p0", 7),
    ]);
}

#[test]
fn wide_results() {
    for (body, expected) in [
        ("mul.hi.u64 %d0, -1, -1", u64::MAX - 1),
        ("mul.hi.s64 %d0, -1, 5", u64::MAX),
        ("mul.wide.u32 %d0, -1, -1", 0xffff_fffe_0000_0001),
        ("div.s64 %d0, 0x8000000000000000, -1", 1 << 63),
        ("cvt.u64.s32 %d0, 0x80000000", 0xffff_ffff_8000_0000),
        ("cvt.rzi.u64.f64 %d0, 1e30", u64::MAX),
        ("cvt.rz.f64.u64 %d0, -1", 0x43ef_ffff_ffff_ffff),
        ("add.rp.f64 %d0, 1.0, 0d0000000000000001", 0x3ff0_0000_0000_0001),
        ("mul.rp.f64 %d0, 1e-300, 1e-300", 1),
        ("mul.rz.f64 %d0, 1e300, 1e300", 0x7fef_ffff_ffff_ffff),
        ("div.rp.f64 %d0, 1.0, 3.0", 0x3fd5_5555_5555_5556),
        ("sqrt.rz.f64 %d0, 2.0", 0x3ff6_a09e_667f_3bcc),
    ] {
        let words = Kernel::new(1, &format!("{body}; st.global.b64 [%data], %d0;")).run(&[0; 2]).unwrap();
        assert_eq!(u64::from(words[1]) << 32 | u64::from(words[0]), expected, "{body}");
    }
}
