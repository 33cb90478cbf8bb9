//! However a process lives and ends, every finished call is there, and only a kill or a crash is a gap.

use crate::counted::spool_folder;
use crate::harness::{Bench, CUVET, Trace, stderr, stdout};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

fn bench() -> Bench {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/lifetimes.c", "lifetimes", &["-lcuda"]);
    bench
}

/// How many calls there are of each mark.
fn marks(trace: &Trace) -> Vec<(u64, usize)> {
    let mut counts = BTreeMap::new();
    trace.calls_of("cuInit").iter().for_each(|call| *counts.entry(call["code"].as_u64().unwrap()).or_default() += 1);
    counts.into_iter().collect()
}

fn distinct(trace: &Trace, key: &str) -> usize {
    BTreeSet::from_iter(trace.calls.iter().map(|call| call[key].as_u64())).len()
}

/// Checks each case both under the launcher and with `LD_PRELOAD` alone, where no parent sees the end.
fn check(complete: bool, cases: &[(&str, &[(u64, usize)])]) {
    let bench = bench();
    for &(how, expected) in cases {
        let recorded = bench.record_unchanged(&["./lifetimes", how]);
        assert_eq!(stderr(&recorded).contains("incomplete"), !complete, "{how}");
        assert_eq!(bench.preloaded("./lifetimes").arg(how).output().unwrap().status, recorded.status);
        for trace in [bench.recorded(), bench.trace("spools")] {
            assert_eq!((marks(&trace).as_slice(), trace.is_complete()), (expected, complete), "{how}");
        }
        std::fs::remove_dir_all(bench.path("spools")).unwrap();
    }
}

#[test]
fn orderly_ends_are_complete() {
    check(
        true,
        &[
            ("handlers", &[(1, 100), (2, 1), (3, 1), (4, 1), (6, 1)]),
            ("_exit", &[(1, 100)]),
            ("quick_exit", &[(1, 100)]),
            ("execv", &[(1, 200)]),
            ("execl", &[(1, 100)]),
            ("execlp", &[(1, 100)]),
            ("execle", &[(1, 100)]),
            ("callback", &[(1, 100), (3, 1), (6, 1)]),
            ("descriptors", &[(1, 100), (2, 100_000), (6, 1)]),
        ],
    );
}

#[test]
fn children_and_threads_are_complete() {
    let with_child: &[_] = &[(1, 100), (5, 10), (6, 1)];
    check(
        true,
        &[
            ("fork", with_child),
            ("clone", with_child),
            ("orphan", with_child),
            ("worker-terminated", with_child),
            ("idle-worker-killed", &[(1, 100), (6, 1)]),
            ("threads", &[(1, 100), (2, 16_000), (3, 8), (6, 1)]),
            ("short-threads", &[(1, 100), (2, 3000), (6, 1)]),
            ("cancelled", &[(1, 100), (3, 1), (6, 1)]),
            ("fork-while-listing", with_child),
            ("fork-while-looking-up", &[(1, 100), (6, 1)]),
        ],
    );
}

#[test]
fn kills_and_crashes_keep_every_call_and_are_incomplete() {
    check(
        false,
        &[
            ("kill", &[(1, 100), (2, 100_000)]),
            ("crash", &[(1, 100)]),
            ("late-crash", &[(1, 100), (6, 1)]),
            ("failed-exec", &[(1, 100)]),
            ("vfork", &[(1, 100)]),
            ("worker-killed", &[(1, 100), (5, 10), (6, 1)]),
        ],
    );
}

#[test]
fn calls_carry_their_own_process_and_thread() {
    let bench = bench();
    for (how, processes, threads) in [("clone", 2, 2), ("threads", 1, 9), ("busy-forks", 31, 32)] {
        bench.record_unchanged(&["./lifetimes", how]);
        let trace = bench.recorded();
        assert_eq!((distinct(&trace, "pid"), distinct(&trace, "tid")), (processes, threads), "{how}");
        assert!(trace.is_complete(), "{how}");
    }
}

#[test]
fn an_address_that_passes_between_threads_keeps_its_order() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/handover.c", "handover", &["-lcuda"]);
    bench.record_unchanged(&["./handover"]);
    let functions = Vec::from_iter(bench.recorded().calls.into_iter().map(|call| call["function"].clone()));
    assert!(functions == ["cuMemAlloc_v2", "cuMemFree_v2"].repeat(2000));
}

#[test]
fn an_exit_that_only_the_parent_sees_is_complete() {
    let bench = bench();
    for command in [&["./lifetimes", "raw-exit"][..], &["sh", "-c", "./lifetimes raw-exit; exit 3"]] {
        bench.record_unchanged(command);
        assert!(bench.recorded().is_complete());
    }
}

#[test]
fn sigterm_is_a_gap_only_in_the_middle_of_a_call_or_if_nobody_saw_it() {
    let bench = bench();
    for (how, complete) in [("term", true), ("term-in-call", false)] {
        bench.record_unchanged(&["./lifetimes", how]);
        let trace = bench.recorded();
        assert_eq!((marks(&trace), trace.is_complete()), (vec![(1, 100)], complete), "{how}");
        assert_eq!(trace.facts("process_end")[0]["ending"]["signal"], libc::SIGTERM);
    }
    bench.preloaded("./lifetimes").arg("term").output().unwrap();
    assert!(!bench.trace("spools").is_complete());
}

#[test]
fn the_ending_of_a_process_behind_a_pipe_is_in_the_trace() {
    let bench = bench();
    for shell in ["sh", "bash"] {
        for (how, kind, number) in [("crash", "signal", libc::SIGSEGV), ("raw-exit", "exit", 7)] {
            assert!(bench.record(&[shell, "-c", &format!("./lifetimes {how} | tee log")]).status.success());
            assert_eq!(bench.recorded().facts("process_end")[0]["ending"][kind], number, "{shell} {how}");
        }
    }
}

#[test]
fn the_call_in_which_a_process_dies_is_named() {
    let bench = bench();
    bench.record_unchanged(&["./lifetimes", "in-call"]);
    assert_eq!(bench.recorded().facts("unfinished")[0]["function"], "cuCtxSynchronize");
}

#[test]
fn when_the_spool_cannot_grow_the_program_runs_on_and_the_user_is_told() {
    let bench = bench();
    let recorded = bench.record_unchanged(&["./lifetimes", "size-limit"]);
    let preloaded = bench.preloaded("./lifetimes").arg("size-limit").output().unwrap();
    for (run, trace) in [(recorded, bench.recorded()), (preloaded, bench.trace("spools"))] {
        assert!(run.status.success() && stderr(&run).contains("File too large"), "{}", stderr(&run));
        assert!(!trace.is_complete() && (1000..100_000).contains(&trace.calls.len()));
    }
}

#[test]
fn a_process_that_can_record_nothing_is_told_of() {
    let bench = bench();
    let recorded = bench.record_unchanged(&["sh", "-c", "ulimit -f 0; ./lifetimes exit"]);
    assert!(stderr(&recorded).contains("could not be recorded") && !bench.recorded().is_complete());

    std::fs::write(bench.path("spools"), "a file is in the way").unwrap();
    let blocked = bench.preloaded("./lifetimes").arg("exit").output().unwrap();
    assert!(stdout(&blocked) == "done\n" && stderr(&blocked).contains("cannot record process"));
}

#[test]
fn telling_of_a_loss_sends_the_program_no_signal() {
    let bench = bench();
    let closed_pipe = std::io::pipe().unwrap().1;
    for (script, stderr) in [("./lifetimes exit 2>log", Stdio::null()), ("./lifetimes exit", closed_pipe.into())] {
        let run = bench.preloaded("sh").args(["-c", &format!("ulimit -f 0; {script}")]).stderr(stderr).output();
        assert_eq!(stdout(&run.unwrap()), "done\n", "{script}");
    }
}

#[test]
fn children_in_other_folders_share_a_relative_output_folder() {
    for shell in ["sh", "bash"] {
        let (bench, script) = (bench(), "./lifetimes exit; cd driver; ../lifetimes exit");
        assert!(bench.preloaded(shell).args(["-c", script]).output().unwrap().status.success());
        assert_eq!(distinct(&bench.trace("spools"), "pid"), 2, "{shell}");
    }
}

#[test]
fn the_command_inherits_what_the_launcher_did() {
    let bench = Bench::without_driver();
    bench.build("process/inherited.c", "inherited", &[]);
    for setup in ["", "trap '' PIPE INT CHLD; exec <&- 5</dev/null;"] {
        let run = |launcher| stdout(&bench.run(&["bash", "-c", &format!("{setup} exec {launcher} ./inherited")]));
        assert_eq!(run(format!("'{CUVET}' record --")), run(String::new()));
    }
}

#[test]
fn a_signal_to_the_launcher_reaches_the_command() {
    let bench = Bench::without_driver();
    bench.build("process/inherited.c", "inherited", &[]);
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGABRT, libc::SIGXCPU, libc::SIGWINCH] {
        let mut launcher = bench.command(CUVET);
        launcher.args(["record", "./inherited", "wait"]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut launcher = launcher.spawn().unwrap();
        BufReader::new(launcher.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        // SAFETY: signals our own child.
        unsafe { libc::kill(launcher.id() as i32, signal) };
        assert_eq!(launcher.wait().unwrap().code(), Some(signal));
        assert_eq!(bench.recorded().facts("command")[0]["ending"]["exit"], signal);
    }
}

#[test]
fn killing_the_launcher_kills_the_command_and_leaves_its_calls() {
    let bench = bench();
    let script = "./lifetimes exit; read line; echo survived";
    let mut launcher = bench.command(CUVET);
    launcher.args(["record", "sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut launcher = launcher.spawn().unwrap();
    let (input, mut output) = (launcher.stdin.take(), BufReader::new(launcher.stdout.take().unwrap()));
    let mut said = String::new();
    output.read_line(&mut said).unwrap();
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    drop(input);
    output.read_to_string(&mut said).unwrap();
    assert_eq!(said, "done\n");
    assert_eq!(bench.trace(spool_folder(&bench).unwrap().to_str().unwrap()).calls.len(), 101);
}
