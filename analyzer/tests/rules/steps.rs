//! The steps that a program marks, where it has several threads or processes.

use crate::program::*;
use cuvet_traces::Fact;

fn marking() -> Program {
    Program::with(|options| options.loop_range = Some("step".into()))
}

fn step(p: &mut Program, rest: impl FnOnce(&mut Program)) {
    p.fact(Fact::RangeStart { id: 1, name: "step", time: 0, step: false });
    p.launch("forward", 0, &[]);
    rest(p);
    p.fact(Fact::RangeEnd { id: 1, time: 0 });
}

#[test]
fn a_thread_that_sits_steps_out_is_judged_by_all_of_them() {
    let run = |is_idle: fn(u32) -> bool| {
        let mut p = marking();
        for number in 0..41 {
            step(p.thread(1), |p| {
                if !is_idle(number) {
                    (0..3).for_each(|_| p.thread(2).launch("backward", 0, &[]));
                    p.sync(0);
                }
            });
        }
        p
    };
    for is_idle in [|it| it < 3, |it| (20..23).contains(&it), |it| (37..40).contains(&it)] as [fn(u32) -> bool; 3] {
        let finding = run(is_idle).finds("sync-per-run");
        assert_eq!(finding.details["spans_with_wait"], 38);
        assert_eq!(finding.notes[0], "41 steps, with 1 wait in 38 of them, and 4 launches from one step to the next");
    }
    run(|it| it < 32).finds_nothing();
    run(|it| it > 8).finds_nothing();
}

#[test]
fn steps_that_define_no_loop_are_not_checked_however_many_there_are_in_all() {
    let spreads: [fn(&mut Program, u32); 2] = [|p, it| _ = p.thread(it), |p, it| p.process(it, "host", 0xa)];
    for spread in spreads {
        let mut p = marking();
        for number in 2..10 {
            spread(&mut p, number);
            step(&mut p, |_| {});
        }
        assert!(p.finds_nothing().not_checked.iter().any(|it| it.why.contains("`step`, which occurs 1 time ")));
    }
    let mut p = marking();
    (0..4).for_each(|_| step(&mut p, |_| {}));
    assert!(p.finds_nothing().not_checked.is_empty());
}
