//! `alloc-per-run`, `upload-per-run`, `leak`, and the report's loops.

use crate::program::*;
use cuvet_analyzer::{LoopReport, Report, Residency, Transfers, Verdict};
use cuvet_traces::{Fact, Heap, Memory, Op, PoolChange, Space};

fn upload(p: &mut Program, device: u64, hash: u64) {
    p.fact(Fact::Uploaded { source: HEAP, hash });
    p.htod(device, HEAP, 64);
}

fn upload_async(p: &mut Program, device: u64, pinned: u64, hash: u64) {
    p.fact(Fact::Uploaded { source: pinned, hash });
    p.call("cuMemcpyHtoDAsync_v2", Op::Copy(transfer((Space::Device, device), (Space::Host, pinned), 64, Some(0))));
}

/// A loop of `step`, with a block of 1 MiB for `body`.
fn looping(runs: u64, mut body: impl FnMut(&mut Program, u64, u64)) -> Program {
    let mut p = Program::new();
    let block = p.alloc(MIB);
    for run in 0..runs {
        body(&mut p, run, block);
        p.launch("step", 0, &[block]);
    }
    p
}

#[track_caller]
fn only_loop(report: Report) -> LoopReport {
    let [entry] = report.loops.as_slice() else { panic!("{:#?}", report.loops) };
    entry.clone()
}

fn temporary(p: &mut Program) {
    let scratch = p.alloc(256);
    p.free(scratch);
}

#[test]
fn an_allocation_in_each_run_needs_eight_runs_that_last() {
    let finding = looping(8, |p, _, _| temporary(p)).finds("alloc-per-run");
    assert!(finding.count == 8 && finding.details["bytes_per_run"] == 256, "{finding:#?}");
    looping(7, |p, _, _| temporary(p)).finds_nothing();
    looping(100, |p, run, _| _ = (run < 50).then(|| temporary(p))).finds_nothing();
    let mut p = looping(20, |p, _, _| temporary(p));
    (0..100).for_each(|_| p.launch("main", 0, &[]));
    assert_eq!(p.finds("alloc-per-run").count, 20);
}

#[test]
fn a_cache_that_levels_off_is_no_finding() {
    let p = looping(100, |p, run, _| _ = (run < 30).then(|| p.alloc(MIB)));
    assert_eq!(only_loop(p.finds_nothing()).verdict, Residency::Resident);
}

#[test]
fn memory_that_grows_is_one_leak_even_below_an_earlier_peak() {
    let mut p = Program::new();
    let large = p.alloc(1000 * MIB);
    p.free(large);
    for _ in 0..20 {
        p.alloc(MIB);
        let scratch = p.alloc(16);
        p.launch("step", 0, &[]);
        p.free(scratch);
    }
    let finding = p.finds("leak");
    assert!(finding.count == 20 && finding.details["growth_per_run"] == MIB, "{finding:#?}");
    assert_eq!(looping(20, |p, _, _| _ = p.pinned(64)).finds("leak").details["resource"], "pinned-memory");
}

#[test]
fn a_leak_may_end_below_what_the_process_held_before_it() {
    let mut p = Program::new();
    let large = p.alloc(1000 * MIB);
    for run in 0..30 {
        p.alloc(MIB);
        (run == 1).then(|| p.thread(2).free(large));
        p.thread(1).launch("step", 0, &[]);
    }
    assert_eq!(p.finds("leak").details["at_last_run"], 30 * MIB);
}

#[test]
fn memory_that_is_given_back_now_and_then_is_no_leak() {
    let mut kept = Vec::new();
    let p = looping(100, |p, run, _| {
        if run % 30 == 0 {
            kept.drain(..).for_each(|block| p.free(block));
        }
        kept.push(p.alloc(MIB));
    });
    p.finds("alloc-per-run");
}

fn event(p: &mut Program) -> u64 {
    let event = p.handle();
    p.call("cuEventCreate", Op::EventCreate { event, flags: 0 });
    event
}

#[test]
fn events_leak_unless_they_are_a_pool_or_destroyed_afterwards() {
    assert_eq!(looping(50, |p, _, _| _ = event(p)).finds("leak").call.function, "cuEventCreate");
    looping(50, |p, run, _| _ = (run < 48).then(|| event(p))).finds_nothing();
    let in_group = |p: &mut Program| {
        event(p.at("train.py:3:main > c10d::ProcessGroupNCCL::allreduce"));
        p.at("train.py:4:main");
    };
    looping(50, |p, _, _| in_group(p)).finds_nothing();
    let mut timers = Vec::new();
    let mut p = looping(500, |p, _, _| timers.push(event(p)));
    timers.into_iter().for_each(|event| p.call("cuEventDestroy_v2", Op::EventDestroy { event }));
    p.finds_nothing();
}

#[test]
fn handles_die_with_their_context() {
    let p = looping(20, |p, _, _| {
        let context = p.handle();
        p.call("cuCtxCreate_v2", Op::ContextCreate { context, device: 0, flags: 0 });
        p.stream();
        p.call("cuCtxDestroy_v2", Op::ContextDestroy { context });
    });
    p.finds_nothing();
}

#[test]
fn a_graph_for_each_token_is_one_loop_and_one_leak() {
    let mut p = Program::new();
    let stream = p.stream();
    for _ in 0..20 {
        let graph = p.capture(stream, |p| p.launch("decode", stream, &[]));
        let exec = p.instantiate(graph);
        p.replay(exec, stream);
    }
    let report = p.report();
    let [finding] = report.findings.as_slice() else { panic!("{:#?}", report.findings) };
    assert_eq!((finding.count, finding.details["resource"].as_str()), (20, Some("executable-graphs")));
    assert_eq!(only_loop(report).name, "graph decode");
}

#[test]
fn unchanged_bytes_are_found_beside_a_batch_and_in_temporaries() {
    let finding = looping(4, |p, _, block| upload(p, block, 7)).finds("upload-per-run");
    assert_eq!(finding.count, 3);
    let through_one_buffer =
        looping(20, |p, run, block| [7, 100 + run].into_iter().for_each(|it| upload(p, block, it)));
    let run = only_loop(through_one_buffer.report()).per_run;
    assert_eq!((run.uploads.count, run.repeated_uploads), (2, Some(Transfers { count: 1, bytes: 64 })));
    let p = looping(6, |p, _, _| {
        let scratch = p.alloc(64);
        upload(p, scratch, 7);
        p.free(scratch);
    });
    p.finds("upload-per-run");
}

#[test]
fn batches_that_change_or_come_round_again_and_equal_tensors_are_no_finding() {
    for period in [1000, 2, 5] {
        let p = looping(50, |p, run, block| upload(p, block, run % period));
        assert_eq!(only_loop(p.finds_nothing()).verdict, Residency::Resident);
    }
    looping(50, |p, run, block| upload(p, block + 64 * run, 7)).finds_nothing();
    let twice_a_run = looping(50, |p, run, block| {
        upload(p, block, run);
        p.launch("first", 0, &[]);
        upload(p, block + 64, run);
    });
    twice_a_run.finds_nothing();
}

#[test]
fn a_pinned_source_that_queued_work_fills_is_not_checked() {
    type Fill = fn(&mut Program, u64, u64);
    let with = |memset: Fill| {
        let mut source = None;
        looping(20, |p, _, block| {
            let pinned = *source.get_or_insert_with(|| p.alloc_as(64, Memory::Pinned));
            memset(p, pinned, block);
            upload_async(p, block, pinned, 7);
        })
    };
    with(|_, _, _| {}).finds("upload-per-run");
    let memsets: [Fill; 3] = [
        |p, pinned, block| {
            p.memset_async(block, 64, 0);
            p.dtoh_async(pinned, block, 64, 0);
        },
        |p, pinned, _| p.launch("produce", 0, &[pinned]),
        |p, _, _| p.call("cuLaunchHostFunc", Op::HostFunction { stream: 0 }),
    ];
    for memset in memsets {
        let report = with(memset).finds_nothing();
        assert!(report.not_checked.iter().any(|it| it.rule == "upload-per-run"));
        assert_eq!(only_loop(report).per_run.repeated_uploads, None);
    }
}

#[test]
fn uploads_without_hashes_leave_the_verdict_unknown() {
    let report = looping(20, |p, _, block| p.htod(block, HEAP, 64)).finds_nothing();
    assert!(report.not_checked[0].rule == "upload-per-run" && report.not_checked[0].why.contains("--hash-uploads"));
    assert_eq!(only_loop(report).verdict, Residency::Unknown);
    let report = looping(20, |p, run, block| _ = (run == 0).then(|| p.htod(block, HEAP, 64))).finds_nothing();
    assert!(report.not_checked.is_empty());
    assert_eq!(only_loop(report).verdict, Residency::Resident);
}

#[test]
fn a_steps_figures_and_name_do_not_depend_on_the_number_of_runs() {
    for runs in [4, 5, 11, 200] {
        let mut p = Program::new();
        let block = p.alloc(MIB);
        p.htod(block, HEAP, 4096);
        (0..3).for_each(|_| p.launch("fill", 0, &[]));
        for run in 0..runs {
            upload(&mut p, block, 7);
            (1..=12).for_each(|layer| p.launch("layer", 0, &[block + 4096 * layer]));
            p.launch("head", 0, &[]);
            if run == 0 {
                p.htod(block + 64, HEAP, 1000);
                p.alloc(MIB);
            }
            p.launch("update", 0, &[]);
            temporary(&mut p);
            p.dtoh(HEAP, block, 4);
            p.sync_context();
        }
        p.launch("fill", 0, &[]);
        p.dtoh(HEAP, block, MIB);
        let entry = only_loop(p.report());
        let amount = |count: u64, each: u64| serde_json::json!({"count": count, "bytes": count * each});
        let expected = serde_json::json!({
            "name": "kernel head", "role": "step", "location": null, "parent": null,
            "ranges": [], "runs": runs, "uploaded_once_bytes": 5096, "peak_device_bytes": 2 * MIB + 256,
            "per_run": {"launches": 14, "kernels": 14, "uploads": amount(1, 64), "repeated_uploads": amount(1, 64),
                        "readbacks": amount(1, 4), "allocations": amount(1, 256), "waits": 1},
            "resident_would_save": {"uploads": amount(runs - 1, 64), "allocations": amount(runs - 1, 256), "waits": runs - 1},
            "verdict": "not_resident",
            "because": ["1 readback a run", "1 wait a run", "1 allocation a run", "1 repeated upload a run"],
        });
        assert_eq!(serde_json::to_value(entry).unwrap(), expected);
    }
}

#[test]
fn loops_in_turn_are_apart_and_threads_in_step_are_one() {
    let mut p = looping(20, |_, _, _| {});
    for _ in 0..20 {
        p.thread(1).launch("forward", 0, &[]);
        p.thread(2).launch("backward", 0, &[]);
    }
    let loops: Vec<_> = p.report().loops.into_iter().map(|it| (it.name, it.per_run.launches)).collect();
    assert_eq!(loops, [("kernel forward".to_owned(), 2), ("kernel step".to_owned(), 1)]);
}

#[test]
fn a_loader_thread_does_not_affect_the_verdict() {
    let p = looping(20, |p, _, block| {
        p.thread(2).htod(block, HEAP, 64);
        p.thread(1);
    });
    assert_eq!(only_loop(p.report()).verdict, Residency::Resident);
}

#[test]
fn requiring_residency_passes_only_with_a_loop_and_evidence() {
    let verdict = |runs, body: fn(&mut Program, u64)| {
        let mut p = Program::with(|options| options.require_resident = true);
        let block = p.alloc(MIB);
        for _ in 0..runs {
            p.launch("step", 0, &[]);
            body(&mut p, block);
        }
        p.report().verdict
    };
    assert_eq!(verdict(4, |_, _| {}), Verdict::Clean);
    assert_eq!(verdict(3, |_, _| {}), Verdict::Failed);
    assert_eq!(verdict(4, |p, _| p.sync_context()), Verdict::Failed);
    assert_eq!(verdict(4, |p, _| temporary(p)), Verdict::Failed);
    assert_eq!(verdict(4, |p, block| p.htod(block, HEAP, 4)), Verdict::NoEvidence);
    assert_eq!(verdict(4, |p, _| p.fact(Fact::Gap { reason: "the disk was full" })), Verdict::NoEvidence);
}

/// Launches share their samples of what the process holds, until that changes in one of these ways.
#[test]
fn each_way_to_take_or_give_back_shows_at_the_next_launch() {
    type Take = fn(&mut Program, Heap, u64) -> u64;
    type Give = fn(&mut Program, Heap, u64);
    fn pool(p: &mut Program, change: PoolChange) {
        p.fact(Fact::Pool { change, stack: 0 });
    }
    let ways: [(&str, Take, Give); 4] = [
        ("device-memory", |p, _, _| p.alloc(64), |p, _, address| p.free(address)),
        ("streams", |p, _, _| p.stream(), |p, _, stream| p.call("cuStreamDestroy_v2", Op::StreamDestroy { stream })),
        ("contexts", |p, _, _| p.context(0), |p, _, context| p.call("cuCtxDestroy_v2", Op::ContextDestroy { context })),
        (
            "pool-regions",
            |p, heap, address| {
                pool(p, PoolChange::RegionRegistered { heap, address, bytes: 64 });
                address
            },
            |p, heap, _| pool(p, PoolChange::HeapReset { heap }),
        ),
    ];
    for ((resource, take, give), gives_back) in ways.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let mut p = Program::new();
        let heap = Heap { address: p.alloc(MIB), bytes: MIB };
        pool(&mut p, PoolChange::HeapRegistered { heap, layout: false, name: "" });
        let mut taken = Vec::new();
        // Another thread does it, so that none of the launching thread's own counts change.
        for run in 0..20 {
            taken.push(take(p.thread(2), heap, heap.address + 64 * run));
            if run == 19 && gives_back {
                p.thread(1).launch("other", 0, &[]);
                taken.drain(..).for_each(|it| give(p.thread(2), heap, it));
            }
            p.thread(1).launch("step", 0, &[]);
        }
        let leaks: Vec<_> = p.report().findings.into_iter().map(|it| it.details["resource"].clone()).collect();
        assert_eq!(leaks, Vec::from_iter((!gives_back).then_some(resource)), "{resource}");
    }
}

#[test]
fn streams_that_go_with_their_context_are_no_leak() {
    let mut p = Program::new();
    for run in 0..20 {
        p.stream();
        if run == 19 {
            p.launch("other", 0, &[]);
            p.call("cuDevicePrimaryCtxReset_v2", Op::PrimaryReset { device: 0 });
        }
        p.launch("step", 0, &[]);
    }
    p.finds_nothing();
}
