use crate::program::*;
use cuvet_traces::CudaErrorKind::*;
use cuvet_traces::{Fact, Memory, Op};

const RULE: &str = "invalid-free";

#[test]
fn each_bad_pointer_is_told_apart_whether_refused_or_not() {
    let kind = |error, pointer: fn(&mut Program, u64) -> u64| {
        let mut p = Program::new();
        let block = p.alloc(64);
        let pointer = pointer(&mut p, block);
        (0..2).for_each(|_| p.failing(error).free(pointer));
        let finding = p.finds(RULE);
        assert_eq!(finding.count, 2);
        finding.details["kind"].clone()
    };
    for error in [InvalidValue, Success] {
        let freed = |p: &mut Program, block| {
            p.free(block);
            block
        };
        assert_eq!(kind(error, freed), "double-free");
        assert_eq!(kind(error, |_, block| block + 8), "interior-pointer");
    }
    assert_eq!(kind(InvalidValue, |p, _| p.pinned(64)), "wrong-function");
    assert_eq!(kind(InvalidValue, |_, _| HEAP), "refused");
}

#[test]
fn memory_that_died_with_its_context_is_already_freed() {
    let mut p = Program::new();
    let context = p.context(0);
    let block = p.alloc(64);
    p.call("cuCtxDestroy_v2", Op::ContextDestroy { context });
    p.failing(InvalidValue).free(block);
    assert_eq!(p.finds(RULE).notes[1], "it was freed by `cuCtxDestroy_v2` (call 5)");
}

#[test]
fn null_reused_and_unknown_pointers_and_a_free_at_exit_are_fine() {
    let mut p = Program::new();
    p.free(0);
    p.free(0x7000_0000);
    for _ in 0..2 {
        p.alloc_at(0x8000_0000, 64, Memory::Device);
        p.free(0x8000_0000);
    }
    p.failing(Deinitialized).free(0x8000_0000);
    p.finds_nothing();
}

#[test]
fn an_accepted_free_is_trusted_where_its_allocation_may_be_missing() {
    let blinds: [fn(&mut Program); 3] = [
        Program::use_private_tables,
        |p| p.fact(Fact::Unrecorded { function: "cuMemAlloc_v9" }),
        |p| p.fact(Fact::Gap { reason: "the disk was full" }),
    ];
    for blind in blinds {
        let mut p = Program::new();
        blind(&mut p);
        let block = p.alloc(64);
        (0..2).for_each(|_| p.free(block));
        p.finds_nothing();
    }
}

#[test]
fn a_second_free_is_no_mere_consequence_of_an_earlier_failure() {
    let mut p = Program::new();
    let block = p.alloc(64);
    p.free(block);
    p.failing(InvalidValue).launch("huge", 0, &[]);
    p.failing(InvalidValue).free(block);
    assert_eq!(Vec::from_iter(p.report().findings.iter().map(|it| it.rule)), [RULE, "failed-call"]);
}
