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
