use crate::program::*;
use cuvet_analyzer::Verdict;
use cuvet_traces::{Aspect, Ending, Fact, Op};

#[test]
fn no_pass_without_evidence() {
    let run = |budget, gap: bool| {
        let mut p = Program::with(|options| options.budget = budget);
        p.alloc(100);
        gap.then(|| p.fact(Fact::Gap { reason: "cut off" }));
        let report = p.report();
        assert_eq!((report.complete, report.summary.left_at_exit.is_some()), (!gap, !gap));
        report.verdict
    };
    assert_eq!(run(Some(100), false), Verdict::Clean);
    assert_eq!(run(None, true), Verdict::Incomplete);
    assert_eq!(run(Some(100), true), Verdict::NoEvidence);
    assert_eq!(run(Some(99), true), Verdict::Failed);
    let empty = Program::without_calls(|_| {}).report();
    assert_eq!((empty.verdict, empty.summary.peak_device_bytes), (Verdict::NoEvidence, None));
}

#[test]
fn a_process_that_ran_no_destructors_or_made_no_call_leaves_the_trace_clean() {
    let mut p = Program::new();
    p.alloc(100);
    p.pinned(10);
    p.fact(Fact::ProcessEnd { time: 0, ending: Ending::Exec });
    p.origin.process = 2;
    p.fact(Fact::Process { host: "host", parent_pid: 101, command: vec![], forked: true });
    p.fact(Fact::ProcessEnd { time: 0, ending: Ending::Signal(15) });
    let report = p.report();
    let left = report.summary.left_at_exit.unwrap();
    assert_eq!((report.verdict, report.summary.processes), (Verdict::Clean, 1));
    assert_eq!((left.allocations, left.device_bytes, left.pinned_bytes), (2, 100, 10));
}

#[test]
fn a_compile_worker_that_is_killed_is_no_failure() {
    let verdict = |script| {
        let mut p = Program::new();
        p.fact(Fact::Process { host: "host", parent_pid: 1, command: vec!["python", script], forked: false });
        p.fact(Fact::ProcessEnd { time: 0, ending: Ending::Signal(9) });
        p.report().verdict
    };
    assert_eq!(verdict("torch/_inductor/compile_worker/__main__.py"), Verdict::Clean);
    assert_eq!(verdict("train.py"), Verdict::NoEvidence);
}

#[test]
fn what_went_unrecorded_is_told() {
    let mut p = Program::new();
    p.fact(Fact::Unrecorded { function: "cuNewThing" });
    p.fact(Fact::Unfinished { function: "cuCtxSynchronize", start: 0 });
    p.fact(Fact::Unknown);
    p.call("cuOtherThing", Op::Unknown);
    let report = p.finds_nothing();
    assert_eq!((&*report.unrecorded_functions[0], report.unknown_records), ("cuNewThing", 2));
    assert_eq!(report.unfinished_calls[0].function, "cuCtxSynchronize");
    let blind: Vec<_> =
        report.not_checked.iter().filter(|it| it.why.contains("cuNewThing")).map(|it| it.rule).collect();
    let names = cuvet_analyzer::RULES.iter().map(|rule| rule.name);
    assert_eq!(blind, Vec::from_iter(names.filter(|&name| !name.ends_with("-budget"))));
}

#[test]
fn the_budget_of_one_device_needs_evidence_too() {
    let run = |fact| {
        let mut p = Program::with(|options| _ = options.device_budgets.insert(0, 100));
        p.alloc(100);
        p.fact(fact);
        let report = p.report();
        (report.verdict, report.not_checked.iter().any(|it| it.rule == "over-budget"))
    };
    assert_eq!(run(Fact::Lacks { aspect: Aspect::PinnedMemory, reason: "untold" }), (Verdict::Clean, false));
    assert_eq!(run(Fact::Lacks { aspect: Aspect::DeviceMemory, reason: "untold" }), (Verdict::NoEvidence, true));
    assert_eq!(run(Fact::Gap { reason: "cut off" }), (Verdict::NoEvidence, true));
}

#[test]
fn thousands_of_findings_do_not_swallow_another_place_or_kernel() {
    let mut p = Program::new();
    for (index, place) in (0..).zip(["old.c:1:legacy"; 1100].into_iter().chain(["new.c:1:added"])) {
        let freed = p.alloc(64);
        p.free(freed);
        p.at(place).launch(&format!("k{}", index % 1100), 0, &[freed]);
    }
    let mut findings = p.report().findings;
    findings.retain(|it| it.rule == "illegal-address");
    assert_eq!((findings.len(), &*findings[1100].location.as_ref().unwrap().function), (1101, "added"));
}
