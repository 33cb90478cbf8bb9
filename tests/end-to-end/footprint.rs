//! What the shim takes of a program's stack and memory, and what Valgrind sees of it.

use crate::harness::{Bench, stderr, stdout};

#[test]
fn the_shim_takes_under_4_kib_of_a_threads_stack() {
    // A lazy driver binds its own references while it answers the shim's questions.
    for (driver, binding) in [("-Wl,-z,lazy", "-Wl,-z,now"), ("-DOLD", "-Wl,-z,now"), ("-Wl,-z,now", "-Wl,-z,lazy")] {
        let bench = Bench::with_null_driver(&[driver]);
        bench.build("footprint/stack.c", "stack", &["-lcuda", binding]);
        let depths = |run| Vec::from_iter(stdout(&run).lines().map(|line| line.parse::<i64>().unwrap()));
        let (plain, recorded) = (depths(bench.run(&["./stack"])), depths(bench.record(&["./stack"])));
        let taken = Vec::from_iter(recorded.iter().zip(plain).map(|(recorded, plain)| recorded - plain));
        assert!(taken.len() == 5 && taken.iter().all(|&bytes| bytes < 4096), "{driver} {binding}: {taken:?}");
        let trace = bench.recorded();
        assert!(trace.is_complete() && trace.calls_of("cuLaunchKernel").iter().all(|call| call["stack"] != 0));
    }
}

#[test]
fn a_lack_of_memory_stops_the_recording_and_leaves_the_memory_to_the_program() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("footprint/memory.c", "memory", &["-lcuda"]);
    for way in ["allocations", "kernels", "stacks", "names", "lists"] {
        for spare_kib in ["0", "40", "700", "3000", "12000"] {
            let run = bench.record(&["./memory", way, spare_kib]);
            assert_eq!((run.status.code(), &*stdout(&run)), (Some(0), "done\n"), "{way} {spare_kib}: {}", stderr(&run));
            assert!(stderr(&run).contains("the trace is incomplete"), "{way} {spare_kib}: {}", stderr(&run));
        }
    }
}

#[test]
fn valgrind_reports_what_it_does_without_the_shim() {
    let bench = Bench::with_null_driver(&[]);
    assert!(bench.command("valgrind").arg("--version").output().is_ok(), "this test needs valgrind on PATH");
    bench.build("footprint/leaks.c", "leaks", &["-g", "-lcuda"]);
    let valgrind =
        ["valgrind", "-q", "--leak-check=full", "--errors-for-leak-kinds=all", "--error-exitcode=9", "./leaks"];
    assert!(bench.record_unchanged(&valgrind).status.success());
    let trace = bench.recorded();
    assert!(trace.is_complete());
    assert_eq!(trace.calls_of("cuLaunchKernel").iter().filter(|call| call["stack"] != 0).count(), 3);

    let run = bench.record(&[&valgrind[..], &["leak"]].concat());
    assert!(stderr(&run).contains("1,234 bytes in 1 blocks are definitely lost"), "{}", stderr(&run));
}
