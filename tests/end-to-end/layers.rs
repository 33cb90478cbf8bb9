//! What `--instrument`, `--redzone` and `--gpu-times` must all get right, on a driver that is strict about it.

use crate::harness::{Bench, stderr, stdout};
use crate::memcheck::blind_spots;

const ALL: &[&str] = &["--instrument", "memcheck,count", "--redzone", "64", "--gpu-times"];

fn bench() -> Bench {
    let bench = Bench::with_driver("layers/driver.c", &[]);
    bench.library("layers/throw.cpp", "driver/libthrow.so", &["-lstdc++"]);
    bench.build("layers/program.c", "program", &["-lthrow", "-lcuda"]);
    bench
}

/// Gives what the program printed.
fn succeeds(bench: &Bench, options: &[&str], case: &[&str]) -> String {
    let recorded = bench.cuvet(&[&["record"], options, &["--", "./program"], case].concat());
    assert!(recorded.status.success(), "{options:?} {case:?}: {} {}", recorded.status, stderr(&recorded));
    stdout(&recorded)
}

#[test]
fn a_contexts_objects_are_used_until_it_ends_and_no_longer() {
    let bench = bench();
    let cases = "faulted_reset faulted_release faulted_destroy detach destroy_beside_thread attached \
                 release_beside_thread retain_beside_release refused_reset empty_node";
    for case in cases.split(' ') {
        assert_eq!(succeeds(&bench, ALL, &[case]), stdout(&bench.run(&["./program", case])), "{case}");
        let (report, trace) = (bench.analyze(&["trace.cuvet"]).1, bench.recorded());
        assert_eq!(report["instrumentation"]["launches_checked"], report["summary"]["kernels"], "{case}");
        assert!(trace.facts("untimed").is_empty() && trace.facts("redzone_unguarded").is_empty(), "{case}");
    }
}

#[test]
fn nothing_is_copied_once_a_stream_may_be_held() {
    let bench = bench();
    for case in ["held", "held_node", "held_any_node", "held_semaphore_node"] {
        succeeds(&bench, ALL, &[case]);
        assert_eq!(bench.recorded().facts("redzone_unguarded").len(), 3, "{case}");
        let report = bench.analyze(&["trace.cuvet"]).1;
        for lost in ["3 allocations: the program makes streams wait", "of `increment`: the program makes streams wait"]
        {
            assert!(blind_spots(&report).iter().any(|spot| spot.contains(lost)), "{case}: {report:#}");
        }
    }
}

#[test]
fn an_exception_or_a_cancellation_passes_through_a_stand_in() {
    let bench = bench();
    let calls = "launch unknown_launch node graph load enumerate attribute allocate free fill capture hold reset";
    for (way, call) in calls.split(' ').flat_map(|call| [("thrown", call), ("cancelled", call)]) {
        // The driver would take the shim's own wait before a free for the program's call.
        let options = if call == "free" { &["--instrument", "memcheck"] } else { ALL };
        succeeds(&bench, options, &[way, call]);
        assert_eq!(bench.recorded().facts("abandoned").len(), 1, "{way} {call}");
    }
}

#[test]
fn tables_are_written_and_counters_read_only_where_a_kernel_may_have_run() {
    let expected = "none while idle
some at a launch
some for an allocation beside a kernel
some at the kernel's wait
none at the next
some beside a kernel that a wait was too early for
some beside a graph
some at the graph's wait
";
    assert_eq!(succeeds(&bench(), &["--instrument", "memcheck,count"], &["copies"]), expected);
}

const EACH: [&[&str]; 7] = [
    &[],
    &["--instrument", "memcheck,count"],
    &["--redzone", "64"],
    &["--guard"],
    &["--gpu-times"],
    &["--sync-launches"],
    ALL,
];

fn quiet_bench() -> Bench {
    let bench = Bench::with_simulated_driver();
    bench.build("layers/quiet.c", "program", &["-lcuda"]);
    bench
}

/// The layers that are on have done their work, and have not just kept out of the way.
fn assert_all_was_watched(bench: &Bench, options: &[&str]) {
    let (report, trace) = (bench.analyze(&["trace.cuvet"]).1, bench.recorded());
    if options.contains(&"--instrument") {
        assert_eq!(report["instrumentation"]["launches_checked"], report["summary"]["kernels"], "{report:#}");
    }
    assert!(trace.facts("untimed").is_empty() && trace.facts("redzone_unguarded").is_empty(), "{options:?}");
}

#[test]
fn no_context_is_made_that_the_program_does_not_make() {
    let bench = quiet_bench();
    for options in EACH {
        assert_eq!(succeeds(&bench, options, &["libraries"]), "device 0 active: 0, contexts: 2\n", "{options:?}");
        assert_all_was_watched(&bench, options);
    }
}

#[test]
fn no_capture_is_invalidated() {
    let bench = quiet_bench();
    assert_eq!(stdout(&bench.run(&["./program", "query", "2"])), "capture: 901\n");
    for case in ["inside", "beside", "thread"] {
        for (options, mode) in EACH.into_iter().flat_map(|it| [(it, "0"), (it, "2")]) {
            assert_eq!(succeeds(&bench, options, &[case, mode]), "capture: 0\n", "{options:?} {case} {mode}");
            assert_all_was_watched(&bench, options);
        }
    }
}

#[test]
fn nothing_is_unloaded_or_waited_for_during_a_capture() {
    let bench = bench();
    for options in EACH {
        assert_eq!(succeeds(&bench, options, &["in_capture"]), "1 more after it\n", "{options:?}");
    }
}

#[test]
fn a_green_context_is_left_alone() {
    let bench = bench();
    succeeds(&bench, &["--redzone", "64", "--gpu-times"], &["green"]);
    let trace = bench.recorded();
    assert_eq!((trace.facts("untimed").len(), trace.facts("redzone_unguarded").len()), (1, 1));
}
