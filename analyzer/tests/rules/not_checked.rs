//! The report admits each kind of miss where the trace could hold one, and only there.

use crate::program::*;
use cuvet_traces::{Aspect, Ending, Fact, Memory, Op};

/// The rules that give a reason with these words in it, in a report with no finding.
#[track_caller]
fn admitting(program: Program, words: &str) -> Vec<&'static str> {
    program.finds_nothing().not_checked.iter().filter(|it| it.why.contains(words)).map(|it| it.rule).collect()
}

fn looping(runs: u64, body: impl Fn(&mut Program, u64, u64)) -> Program {
    let mut p = Program::new();
    let device = p.alloc(MIB);
    for run in 1..=runs {
        p.launch("step", 0, &[device]);
        body(&mut p, device, run);
    }
    p
}

#[test]
fn a_plain_loop_has_nothing_to_admit() {
    assert_eq!(admitting(looping(20, |_, _, _| {}), ""), [""; 0]);
}

#[test]
fn the_runtime_and_caching_allocators_hide_things() {
    let with = |stack: &str, memory| {
        let mut p = Program::new();
        p.use_private_tables();
        p.at(stack).alloc_as(MIB, memory);
        p
    };
    let cached = "train.py:3:main > c10::cuda::CUDACachingAllocator::malloc";
    let limits = |program: Program| {
        let report = program.finds_nothing();
        assert!(report.not_checked.is_empty() && report.limits[0].contains("CUDA runtime"));
        report.limits[1..].join("; ")
    };
    for stack in [cached, "tsl::BFCAllocator::Extend", ""] {
        assert!(limits(with(stack, Memory::Device)).contains("tensors inside"));
    }
    assert_eq!(limits(with("app.c:3:main", Memory::Device)), "");
    assert!(limits(with(cached, Memory::StreamOrdered { stream: 0, pool: 0 })).starts_with("a stale pointer"));
}

#[test]
fn a_library_that_only_stacks_show_is_named() {
    let mut p = Program::new();
    p.at("app.c:3:main > ncclAllReduce > ncclLaunchKernel").launch("reduce", 0, &[]);
    assert_eq!(admitting(p, "`ncclAllReduce`"), ["failed-call", "invalid-handle"]);
}

#[test]
fn an_end_pointer_may_hide_a_use_of_the_next_block() {
    for is_freed_first in [true, false] {
        let mut p = Program::new();
        let (a, b, first) = (p.stream(), p.stream(), p.alloc(4096));
        let next = p.alloc_at(first + 4096, 4096, Memory::StreamOrdered { stream: 0, pool: 0 });
        p.sync(0);
        is_freed_first.then(|| p.free_async(next, b));
        p.launch("sum", a, &[first, next]);
        (!is_freed_first).then(|| p.free_async(next, b));
        assert_eq!(admitting(p, "the end of another allocation"), ["illegal-address", "stream-race"]);
    }
}

/// Two tensors side by side, and a kernel on the first of two streams that gets both.
fn adjacent_tensors(program: impl FnOnce(&mut Program, &dyn Fn(&mut Program), (u64, u64))) -> Program {
    let mut p = Program::new();
    let (own, other, segment) = (p.stream(), p.stream(), p.alloc(1 << 21));
    let [first, next] = [0, 4096].map(|offset| crate::tensors::make(&mut p, segment + offset, 4096));
    program(&mut p, &|p| p.launch("join", own, &[first, next]), (next, other));
    p
}

#[test]
fn a_tensor_that_starts_where_another_argument_ends_may_race() {
    let earlier = adjacent_tensors(|p, join, (next, other)| {
        p.launch("scale", other, &[next]);
        join(p);
    });
    let later = adjacent_tensors(|p, join, (next, other)| {
        join(p);
        p.launch("scale", other, &[next]);
    });
    let reused = adjacent_tensors(|p, join, (next, other)| {
        join(p);
        crate::tensors::free(p, next);
        crate::tensors::make(p, next, 4096);
        p.launch("scale", other, &[next]);
    });
    for p in [earlier, later, reused] {
        assert_eq!(admitting(p, "1 launch: another stream"), ["stream-race"]);
    }
    let ordered = adjacent_tensors(|p, join, (next, other)| {
        p.launch("scale", other, &[next]);
        p.sync(other);
        join(p);
    });
    assert_eq!(admitting(ordered, "another stream"), [""; 0]);
}

#[test]
fn a_short_loop_may_wait_or_leak() {
    assert_eq!(admitting(looping(6, |p, _, _| p.sync(0)), "warm-up"), ["sync-per-run"]);
    assert_eq!(admitting(looping(6, |p, _, _| _ = p.event()), "warm-up"), ["leak"]);
    assert_eq!(admitting(looping(6, |_, _, _| {}), "warm-up"), [""; 0]);
}

#[test]
fn a_rare_readback_may_follow_the_parts_of_each_step() {
    let every = |period: u64| looping(60, |p, device, run| _ = (run % period == 0).then(|| p.dtoh(HEAP, device, 4)));
    assert_eq!(admitting(every(12), "taken for steps"), ["readback-per-run"]);
    assert_eq!(admitting(every(60), "taken for steps"), [""; 0]);
}

#[test]
fn the_host_may_wait_for_a_host_function() {
    let calling_back = |period: u64| {
        looping(40, |p, _, run| {
            p.call("cuLaunchHostFunc", Op::HostFunction { stream: 0 });
            (run % period == 0).then(|| p.sync(0));
        })
    };
    assert_eq!(admitting(calling_back(40), "host functions"), ["readback-per-run", "sync-per-run"]);
    assert_eq!(admitting(calling_back(5), "host functions").len(), 2);
    let waiting = looping(7, |p, _, _| {
        p.call("cuLaunchHostFunc", Op::HostFunction { stream: 0 });
        p.sync(0);
    });
    assert_eq!(admitting(waiting, "host functions"), [""; 0]);
}

#[test]
fn a_failed_process_is_named_without_its_arguments() {
    for (command, name) in [
        (vec!["python", "train.py", "--token", "secret"], "(python train.py)"),
        (vec!["app", "secret"], "(app)"),
        (vec!["server --key=secret"], "(server)"),
    ] {
        let mut p = Program::without_calls(|_| {});
        p.fact(Fact::Process { host: "host", parent_pid: 1, command, forked: false });
        p.alloc(MIB);
        p.fact(Fact::ProcessEnd { time: 0, ending: Ending::Exit(1) });
        assert_eq!(p.report().failed_processes, [format!("process 101 {name} failed with exit code 1")]);
    }
}

#[test]
fn a_loop_may_wait_for_a_thread_that_reads_back() {
    let mut p = looping(20, |_, _, _| {});
    let device = p.thread(2).alloc(64);
    (0..8).for_each(|_| p.dtoh(HEAP, device, 4));
    assert_eq!(admitting(p, "launches nothing"), ["readback-per-run"]);
}

#[test]
fn a_lack_names_the_rules_that_need_it_and_were_asked_for() {
    let lacking = |aspect, budget| {
        let mut p = Program::with(|it| it.budget = budget);
        p.fact(Fact::Lacks { aspect, reason: "left out" });
        admitting(p, "left out").join(" ")
    };
    let of_libraries = "failed-call invalid-handle context-mismatch misaligned collective-mismatch illegal-address";
    assert_eq!(lacking(Aspect::LibraryCalls, None), of_libraries);
    assert_eq!(lacking(Aspect::Waits, None), "readback-per-run sync-per-run");
    assert_eq!([None, Some(MIB)].map(|budget| lacking(Aspect::DeviceMemory, budget)), ["", "over-budget"]);
}

#[test]
fn a_library_call_that_never_returned_is_named() {
    let mut p = Program::new();
    for function in ["cublasSgemm_v2", "cublasDgemm_v2"] {
        p.fact(Fact::InsideLibrary { library: cuvet_traces::library::Library::Cublas, function });
        p.launch("gemm", 0, &[]);
    }
    assert_eq!(admitting(p, "an exception"), ["failed-call", "invalid-handle"]);
}
