use crate::program::*;
use cuvet_analyzer::LoopRole;
use cuvet_traces::CudaErrorKind::NotReady;
use cuvet_traces::Op;

const RULE: &str = "sync-per-run";

fn looping(runs: u64, rest: impl Fn(&mut Program, u64)) -> Program {
    let mut p = Program::new();
    for run in 0..runs {
        p.launch("step", 0, &[]);
        rest(&mut p, run);
    }
    p
}

#[test]
fn a_wait_in_each_of_eight_runs() {
    let finding = looping(8, |p, _| p.sync_context()).finds(RULE);
    assert_eq!(finding.count, 8);
    for (key, value) in [("runs", 8), ("waits_per_run", 1), ("wait_ns", 8000)] {
        assert_eq!(finding.details[key], value, "{key}");
    }
    looping(7, |p, _| p.sync_context()).finds_nothing();
    looping(100, |p, run| (0..run % 5 / 4).for_each(|_| p.sync_context())).finds_nothing();
}

#[test]
fn a_blocking_upload_is_a_wait_also_beside_a_readback() {
    let program = |is_pinned: bool, step: fn(&mut Program, u64, u64)| {
        let mut p = Program::new();
        let (device, host) = (p.filled(64), if is_pinned { p.pinned(64) } else { HEAP });
        for _ in 0..20 {
            p.at("main.c:1:main").launch("step", 0, &[]);
            step(p.at("main.c:2:main"), device, host);
        }
        p
    };
    let upload = |p: &mut Program, device, host| p.htod(device, host, 64);
    let finding = program(true, upload).finds(RULE);
    assert!(finding.message.starts_with("a blocking upload") && finding.help.contains("cuMemcpyHtoDAsync"));
    assert_eq!((finding.count, &finding.details["wait_ns"]), (20, &20_000.into()));
    program(false, upload).finds_nothing();
    for (is_pinned, rule) in [(false, "pageable-copy"), (true, RULE)] {
        let both = program(is_pinned, |p, device, host| {
            p.dtoh(host, device, 4);
            p.at("main.c:3:main").htod(device, host, 64);
        });
        let found = Vec::from_iter(both.report().findings.into_iter().map(|it| (it.rule, it.location.unwrap().line)));
        assert_eq!(found, [("readback-per-run", Some(2)), (rule, Some(3))]);
    }
    program(true, |p, device, host| p.htod_async(device, host, 64, 0)).finds_nothing();
}

#[test]
fn a_blocking_upload_does_not_wait_for_a_non_blocking_stream() {
    let mut p = Program::new();
    let (device, host, stream) = (p.alloc(64), p.pinned(64), p.stream_as(true));
    for _ in 0..20 {
        p.launch("step", stream, &[]);
        p.htod(device, host, 64);
    }
    p.finds_nothing();
}

#[test]
fn a_loop_of_queries_is_a_wait() {
    let program = looping(20, |p, _| {
        p.record(1, 0);
        p.failing(NotReady).query(1);
        p.query(1);
    });
    assert_eq!(program.finds(RULE).count, 20);
}

#[test]
fn a_wait_for_the_run_before_keeps_the_device_busy() {
    looping(20, |p, run| {
        p.record(1 + run % 2, 0);
        p.sync_event(2 - run % 2);
    })
    .finds_nothing();
}

#[test]
fn a_search_for_an_algorithm_is_start_up_and_an_early_phase_is_not() {
    let before = |runs| {
        let mut p = looping(30, |p, _| p.sync_context());
        (0..runs).for_each(|_| p.launch("chosen", 0, &[]));
        p
    };
    let loops = before(2000).finds_nothing().loops;
    assert_eq!(Vec::from_iter(loops.iter().map(|it| it.role)), [LoopRole::Step, LoopRole::StartUp]);
    assert_eq!(before(1000).finds(RULE).count, 30);
}

#[test]
fn a_wait_for_a_time_is_a_measurement() {
    looping(20, |p, _| {
        p.record(1, 0);
        p.sync_context();
        p.call("cuEventElapsedTime", Op::EventElapsed { start: 1, end: 1 });
    })
    .finds_nothing();
}

#[test]
fn asking_again_after_other_work_is_no_wait() {
    looping(20, |p, _| {
        p.record(1, 0);
        p.failing(NotReady).query(1);
        p.wait_event(0, 1);
        p.query(1);
    })
    .finds_nothing();
}

#[test]
fn a_wait_beside_a_readback_is_part_of_it() {
    let program = looping(20, |p, _| {
        p.sync_context();
        p.dtoh(HEAP, 1 << 40, 4);
        p.sync(0);
    });
    assert_eq!(program.finds("readback-per-run").details["wait_ns"], 20 * 3000);
}
