//! What must fail, and how it says so.

use super::{Kernel, compile};
use crate::exec::FaultKind::{IllegalAddress, IllegalInstruction, MisalignedAddress, Trap};

#[test]
fn faults_have_a_kind_and_a_cause() {
    for (body, kind, cause) in [
        ("ld.global.u32 %r0, [0];", IllegalAddress, "is in no allocation"),
        ("st.global.u32 [%data+12], 0;", IllegalAddress, "is in no allocation"),
        ("ld.global.u64 %d0, [%data+8];", IllegalAddress, "past the end"),
        ("ld.global.v2.u32 {%r0, %r1}, [%data+4];", MisalignedAddress, "8-byte read"),
        (".shared .u32 s; st.shared.u32 [s+4], 0;", IllegalAddress, "outside the 4 bytes"),
        (".local .u32 l; ld.local.u32 %r0, [l+-4];", IllegalAddress, "local address"),
        ("ld.param.u32 %r0, [data+8];", IllegalAddress, "outside the 8 bytes"),
        ("st.param.u32 [data], 0;", IllegalAddress, "read-only"),
        ("call endless;", IllegalAddress, "stack"),
        ("bar.sync 16;", IllegalInstruction, "0 to 15"),
        ("bar.sync %t;", IllegalInstruction, "deadlock"),
        ("bar.warp.sync 1;", IllegalInstruction, "member mask"),
        ("p: .callprototype _ (); call %data, p;", IllegalInstruction, "no function"),
        (
            "mov.u64 %d0, endless; p: .callprototype _ (.reg .b32 _); call %d0, (1), p;",
            IllegalInstruction,
            "no function",
        ),
        ("call free, (%data);", IllegalAddress, "no block of the device heap"),
        (".shared .u64 s; cp.async.ca.shared.global [s], [%data+4], 8, 4;", MisalignedAddress, "8-byte read"),
        ("trap;", Trap, "trapped"),
    ] {
        let kernel = Kernel { preamble: ".func endless() { call endless; }", ..Kernel::new(2, body) };
        let fault = kernel.run(&[0; 3]).unwrap_err();
        assert!(fault.kind == kind && fault.message.contains(cause), "{body} gave {fault:?}");
    }
}

#[test]
fn a_fault_names_its_thread_and_instruction() {
    let kernel = Kernel::new(4, "st.global.u32\t[%own], 1;");
    assert_eq!(
        kernel.run(&[0; 3]).unwrap_err().message,
        "kernel test, block [0, 0, 0], thread [3, 0, 0], PTX line 8, `st.global.u32 [%own], 1;`: \
         a 4-byte write at global address 0x10000000c is in no allocation"
    );
    assert!(Kernel { writable: false, ..kernel }.run(&[0; 4]).unwrap_err().message.ends_with("read-only memory"));
}

#[test]
fn what_cannot_run_does_not_compile() {
    for (body, cause) in [
        ("wgmma.fence.sync.aligned;", "does not support this instruction"),
        ("add.novel.u32 %r0, 1, 2;", "does not support .novel"),
        ("prmt.b32.f4e %r0, 1, 2, 3;", "does not support .f4e"),
        ("add.e4m3 %r0, 1, 2;", "type"),
        ("add.u32 %r0, 1;", "expected 3 operands"),
        ("add.u32 %r16, 1, 2;", "%r16 is not a declared register"),
        ("mov.u32 %r0, %clock;", "%clock is not declared"),
        ("add.f32 %r0, 1, 2;", "does not suit"),
        ("ld.v2.u32 %r0, [%data];", "expected 2 elements"),
        ("ld.shared.u32 %r0, [data];", "another state space"),
        ("bra nowhere;", "no such label"),
        ("call vprintf;", "only functions that the module defines"),
        (".novel 1;", "does not support this directive"),
        (".global .u64 pointer = generic(data);", "only numbers"),
        (".global .u8 short[1] = {1, 2};", "shape"),
        (".local .u64 huge[0xffffffff][0xffffffff][4];", "at most"),
    ] {
        let message = compile(&Kernel::new(1, body).source()).err().expect(body).to_string();
        assert!(message.starts_with(&format!("line 8: `{body}`: ")) && message.contains(cause), "{message}");
    }
    assert!(compile("").is_err());
}

/// Most of these are not valid PTX. A panic would take the traced program down.
#[test]
fn any_opcode_with_any_type_is_refused_or_runs() {
    let opcodes =
        "add add.cc add.sat subc mul.hi mul.wide mul24.hi mad.hi.sat madc.hi.cc div rem abs neg min sad fma.rz
        rcp.rm sqrt.rp ex2 copysign dp4a.s32 dp2a.hi.u32 cnot lop3 shl shr shf.l.clamp popc clz brev bfind.shiftamt bfe
        bfi prmt setp.lt set.ge.f16 selp slct.s32 testp.normal cvt.sat.s8 cvt.rzi.u64 cvt.rp.bf16 cvt.rn.f16x2 mov
        match.all redux.max";
    let types = "pred b8 s16 u32 s32 u64 s64 f16 bf16x2 tf32 f32 f64";
    let mut ran = 0;
    for (opcode, ty) in opcodes.split_whitespace().flat_map(|opcode| types.split(' ').map(move |ty| (opcode, ty))) {
        for operands in ["%d1", "%d1, %d2", "%d1, %d2, %d1", "%d1, %d2, %d1, %d2"] {
            let body = format!("ld.v2.b64 {{%d1, %d2}}, [%data]; {opcode}.{ty} %d0, {operands};");
            let kernel = Kernel::new(1, &body);
            if compile(&kernel.source()).is_ok() {
                for words in [[0; 4], [u32::MAX; 4], [0, 1 << 31, u32::MAX, u32::MAX], [1 << 31, 1, 0, 0]] {
                    assert_eq!(kernel.run(&words).unwrap(), words, "{body}");
                }
                ran += 1;
            }
        }
    }
    assert!(ran > 100, "only {ran} compiled");
}
