//! What checks of the canaries have covered, where the calls of two threads overlap.

use crate::program::Program;
use cuvet_traces::{Damage, Fact, Redzone};

const LONG: Option<u64> = Some(1_000_000);

/// Thread 1 has launched `early` with a block, in a call of that duration.
fn launched(duration: Option<u64>) -> (Program, u64) {
    let mut program = Program::new();
    let block = program.alloc(1000);
    program.fact(Fact::Redzone(Redzone::On { bytes: 256 }));
    program.duration = duration;
    program.launch("early", 0, &[block]);
    (program, block)
}

fn wait_and_check(program: &mut Program, check: u64) {
    program.sync_context();
    program.fact(Fact::Redzone(Redzone::Checked { check, unread: 0 }));
}

/// Thread 2 waits for a stream of its own, and checks, three times.
fn check_beside(program: &mut Program) {
    let own = program.thread(2).stream();
    for check in 1..=3 {
        program.sync(own);
        program.fact(Fact::Redzone(Redzone::Checked { check, unread: 0 }));
    }
}

/// For damage that is found after check 3 saw none.
fn suspects(mut program: Program, address: u64) -> Vec<String> {
    let damage = Damage { first: 0, last: 3, changed: 4, whole_in: 3 };
    program.fact(Fact::Redzone(Redzone::Damaged { address, damage }));
    let details = program.finds("illegal-address").details;
    details["suspects"].as_array().unwrap().iter().map(|it| it["kernel"].as_str().unwrap().to_owned()).collect()
}

fn has_unchecked_launch(program: Program) -> bool {
    program.finds_nothing().not_checked.iter().any(|it| it.why.starts_with("the redzones of 1 launch"))
}

/// `write` takes the duration of one call. The launch is cleared and checked unless that call is long.
fn is_cleared_unless_long(write: impl Fn(Option<u64>) -> (Program, u64)) {
    for (duration, expected) in [(None, &[][..]), (LONG, &["early"])] {
        let (program, block) = write(duration);
        assert_eq!(suspects(program, block), expected);
        assert_eq!(has_unchecked_launch(write(duration).0), duration.is_some());
    }
}

#[test]
fn a_check_clears_a_launch_only_if_the_wait_for_it_had_returned() {
    is_cleared_unless_long(|duration| {
        let (mut program, block) = launched(None);
        program.duration = duration;
        program.sync_context();
        check_beside(&mut program);
        (program, block)
    });
}

#[test]
fn a_wait_clears_a_launch_only_if_that_had_returned() {
    is_cleared_unless_long(|duration| {
        let (mut program, block) = launched(duration);
        program.thread(2);
        (1..=3).for_each(|check| wait_and_check(&mut program, check));
        (program, block)
    });
}

#[test]
fn a_launch_that_a_wait_overtook_needs_another_for_its_stream() {
    for is_for_its_stream in [true, false] {
        let (mut program, _) = launched(LONG);
        wait_and_check(program.thread(2), 1);
        program.time += LONG.unwrap();
        let stream = if is_for_its_stream { 0 } else { program.stream() };
        program.sync(stream);
        program.fact(Fact::Redzone(Redzone::Checked { check: 2, unread: 0 }));
        assert_eq!(has_unchecked_launch(program), !is_for_its_stream);
    }
}

#[test]
fn of_two_waits_the_first_to_return_counts() {
    let (mut program, _) = launched(None);
    program.thread(2).duration = LONG;
    program.sync_context();
    wait_and_check(program.thread(1), 1);
    assert!(!has_unchecked_launch(program));
}

#[test]
fn a_copy_that_another_thread_read_first_still_has_its_block() {
    for damage in [None, Some(Damage { first: 0, last: 3, changed: 4, whole_in: 0 })] {
        let mut program = Program::new();
        let address = program.alloc_async(1000, 0);
        program.fact(Fact::Redzone(Redzone::On { bytes: 256 }));
        program.thread(2).fact(Fact::Redzone(Redzone::Departed { ticket: 1, damage }));
        program.thread(1).fact(Fact::Redzone(Redzone::Departing { address, ticket: 1 }));
        program.free_async(address, 0);
        let report = program.report();
        assert_eq!(report.findings.len(), usize::from(damage.is_some()));
        assert!(!report.not_checked.iter().any(|it| it.why.contains("redzones")), "{:?}", report.not_checked);
    }
}
