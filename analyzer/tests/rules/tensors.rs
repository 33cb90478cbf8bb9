//! PyTorch's tensors, in the cases that its programs on the doubles do not reach.

use crate::program::*;
use cuvet_traces::{Fact, Launch, Op, PoolChange};

pub fn make(p: &mut Program, address: u64, bytes: u64) -> u64 {
    p.fact(Fact::Pool { change: PoolChange::TensorAllocated { address, bytes }, stack: p.stack });
    address
}

pub fn free(p: &mut Program, address: u64) {
    p.fact(Fact::Pool { change: PoolChange::TensorFreed { address }, stack: p.stack });
}

#[test]
fn the_least_tensor_may_be_a_dummy_for_a_kernel_that_its_data_steers() {
    use cuvet_traces::{Effect, KernelCode, PointerUse, Term, ThreadAccess};
    for (size, condition, findings) in [(512, Term::Unknown, 0), (1024, Term::Unknown, 1), (512, Term::Constant(1), 1)]
    {
        let mut p = Program::new();
        let segment = p.alloc(1 << 20);
        make(&mut p, segment, size);
        free(&mut p, segment);
        let function = p.kernel("lookup", &[8]);
        let read = ThreadAccess { condition: 0, address: 1, bytes: 4, effect: Effect::Read, reads_earlier_value: true };
        let code = KernelCode {
            pointers: vec![PointerUse { offset: 0, may_write: false, may_change: false }],
            terms: vec![condition, Term::Parameter { offset: 0, bytes: 8 }],
            accesses: vec![read],
            ..KernelCode::default()
        };
        p.fact(Fact::KernelCode { handle: function, code });
        p.call("cuLaunchKernel", Op::Launch(Launch { function, parameters: &bytes(&[segment]), ..Launch::default() }));
        let report = p.report();
        assert_eq!(report.findings.len(), findings);
        assert_eq!(format!("{:?}", report.not_checked).contains("it may be a dummy"), findings == 0);
    }
}

#[test]
fn a_reverse_iterator_is_no_pointer_into_the_tensor_behind_its_own() {
    let passing_end = |kernel| {
        let mut p = Program::new();
        let segment = p.alloc(1 << 20);
        let [_, behind] = [0, 512].map(|offset| make(&mut p, segment + offset, 512));
        free(&mut p, behind);
        p.launch(kernel, 0, &[behind]);
        p
    };
    passing_end("_Z4scanSt16reverse_iteratorIPlE").finds_nothing();
    passing_end("_Z4scanPl").finds("illegal-address");
}

#[test]
fn an_operator_may_drop_its_temporary_before_the_launch() {
    for (line, findings) in [("train.py:5:main", 0), ("train.py:6:main", 1)] {
        let mut p = Program::new();
        let segment = p.alloc(4096);
        make(p.at("train.py:5:main"), segment, 512);
        free(&mut p, segment);
        p.at(line).launch("gather", 0, &[segment]);
        assert_eq!(p.report().findings.len(), findings);
    }
}

#[test]
fn a_race_on_a_new_tensor_names_its_writer_and_not_the_tensor_before_it() {
    let mut p = Program::new();
    let (segment, host, [one, two]) = (p.alloc(1 << 20), p.pinned(4096), [p.stream(), p.stream()]);
    make(p.at("train.py:5:main"), segment, 4096);
    p.memset_async(segment + 2048, 2048, one);
    free(&mut p, segment);
    make(p.at("train.py:6:main"), segment, 4096);
    p.memset_async(segment, 2048, one);
    p.at("train.py:7:main").dtoh_async(host, segment, 4096, two);
    let message = p.finds("stream-race").message;
    assert!(message.contains("reads a tensor that train.py:6 "), "{message}");
}

#[test]
fn a_graph_may_be_replayed_on_a_tensor_with_the_same_addresses() {
    for (successor, findings) in [(Some(1024), 0), (Some(512), 1), (None, 1)] {
        let mut p = Program::new();
        let (segment, stream) = (p.alloc(4096), p.stream());
        make(p.at("train.py:5:main"), segment, 1024);
        let graph = p.capture(stream, |p| p.launch("forward", stream, &[segment]));
        let exec = p.instantiate(graph);
        free(p.at("train.py:7:main"), segment);
        successor.map(|bytes| make(&mut p, segment, bytes));
        p.at("train.py:9:main").replay(exec, stream);
        assert_eq!(p.report().findings.len(), findings, "{successor:?}");
    }
}

#[test]
fn a_tensor_in_unknown_memory_is_left_out() {
    let mut p = Program::new();
    make(&mut p, 1 << 20, 512);
    free(&mut p, 1 << 20);
    free(&mut p, 1 << 20);
    assert_eq!(p.finds_nothing().summary.peak_in_use_bytes, None);
}
