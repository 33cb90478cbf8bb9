//! Replay shares what the calls from one place have in common. Each test repeats a call after that has changed.

use crate::program::*;
use cuvet_analyzer::Finding;
use cuvet_traces::CudaErrorKind::InvalidValue;
use cuvet_traces::library::{Library, LibraryCall, LibraryOp};
use cuvet_traces::{Fact, FrameKind, Op};

fn define_stack(p: &mut Program, line: u32) {
    let (file, line) = (Some("train.py"), Some(line));
    p.fact(Fact::Frame { number: 1, caller: 0, kind: FrameKind::Code, function: "step", file, line });
    p.stack = 1;
}

/// A call succeeds after `first`, and fails after `then`.
fn refused(first: fn(&mut Program), then: fn(&mut Program)) -> Finding {
    let mut p = Program::new();
    first(&mut p);
    p.call("cuCtxSetLimit", Op::None);
    then(&mut p);
    p.failing(InvalidValue).call("cuCtxSetLimit", Op::None);
    p.finds("failed-call")
}

#[test]
fn a_stack_can_be_defined_again() {
    assert_eq!(refused(|p| define_stack(p, 1), |p| define_stack(p, 2)).location.unwrap().line, Some(2));
}

#[test]
fn a_range_names_only_the_calls_in_it() {
    let enter = |p: &mut Program| p.fact(Fact::RangeStart { id: 1, name: "load", time: 0, step: false });
    assert_eq!(refused(|_| {}, enter).ranges, ["load"]);
    assert!(refused(enter, |p| p.fact(Fact::RangeEnd { id: 1, time: 0 })).ranges.is_empty());
    assert!(refused(enter, |p| p.origin.thread = 2).ranges.is_empty());
}

#[test]
fn a_librarys_call_holds_only_the_calls_in_it() {
    let enter = |p: &mut Program| p.fact(Fact::InsideLibrary { library: Library::Cublas, function: "cublasInit" });
    let leave = |p: &mut Program| {
        p.call(
            "cublasInit",
            Op::Library(LibraryCall { library: Library::Cublas, status: Some(0), op: LibraryOp::None }),
        );
    };
    assert_eq!(refused(|_| {}, enter).call.inside.as_deref(), Some("cublasInit"));
    assert_eq!(refused(enter, leave).call.inside, None);
}

#[test]
fn processes_and_traces_share_nothing() {
    let of_another_process = refused(|p| define_stack(p, 1), |p| p.origin.process = 2);
    let of_another_trace = refused(|p| define_stack(p, 1), Program::next_trace);
    assert_eq!((of_another_process.location, of_another_trace.location, of_another_trace.call.trace), (None, None, 2));
}

#[test]
fn an_ignored_range_hides_only_the_calls_in_it() {
    let mut p = Program::with(|it| _ = it.ranges.insert("warmup".into(), "ignore".parse().unwrap()));
    let device = p.alloc(4);
    p.fact(Fact::RangeStart { id: 1, name: "warmup", time: 0, step: false });
    for run in 0..20 {
        (run == 12).then(|| p.fact(Fact::RangeEnd { id: 1, time: 0 }));
        p.launch("step", 0, &[]);
        p.dtoh(HEAP, device, 4);
    }
    assert_eq!(p.finds("readback-per-run").count, 8);
}
