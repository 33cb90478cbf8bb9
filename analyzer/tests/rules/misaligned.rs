use crate::program::*;
use cuvet_traces::CudaErrorKind::{self, *};
use cuvet_traces::{Fill, Location, Op};

const RULE: &str = "misaligned";

fn filling(error: CudaErrorKind, make: impl FnOnce(u64) -> Fill) -> Program {
    let mut p = Program::new();
    let block = p.alloc(4096);
    p.failing(error).call("cuMemset", Op::Fill(make(block)));
    p
}

#[test]
fn a_fills_address_and_pitch_are_multiples_of_its_element() {
    for error in [InvalidValue, MisalignedAddress, Success] {
        assert_eq!(filling(error, |block| fill(block + 2, 4, 8)).finds(RULE).details["alignment"], 4);
        let rows = |block| Fill { height: 2, pitch: 33, ..fill(block, 2, 8) };
        assert_eq!(filling(error, rows).finds(RULE).details["kind"], "pitch");
    }
    filling(Success, |block| fill(block + 2, 2, 8)).finds_nothing();
    filling(Success, |block| fill(block + 1, 1, 7)).finds_nothing();
    filling(Success, |block| Fill { pitch: 33, ..fill(block, 4, 8) }).finds_nothing();
}

#[test]
fn a_refused_fill_that_the_same_offset_pushes_past_the_end_is_one_finding() {
    filling(InvalidValue, |block| fill(block + 1, 4, 1024)).finds(RULE);
}

#[test]
fn virtual_memory_is_judged_only_if_the_driver_refuses_it() {
    let run = |error, bytes| {
        let mut p = Program::new();
        p.failing(error).call("cuMemCreate", Op::PhysicalCreate { handle: 0, bytes, location: Location::Device(0) });
        (error != Success)
            .then(|| p.failing(error).call("cuMemMap", Op::Map { address: MIB, bytes, handle: 0, offset: 0 }));
        p
    };
    assert_eq!(run(InvalidValue, 3 * MIB).finds(RULE).details["later_failures"], 1);
    run(InvalidValue, 4 * MIB).finds("failed-call");
    run(Success, 1 << 16).finds_nothing();
}

#[test]
fn a_kernels_misaligned_access_names_the_kernel_and_an_odd_argument_is_fine() {
    let run = |error| {
        let mut p = Program::new();
        let block = p.alloc(64);
        p.launch("wide", 0, &[block + 1]);
        p.failing(error).sync_context();
        p
    };
    assert_eq!(run(MisalignedAddress).finds(RULE).message, "kernel `wide` faulted with MisalignedAddress (716)");
    run(Success).finds_nothing();
}
