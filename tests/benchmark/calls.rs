//! What one call costs the program. The kinds take turns, so that all see the same machine, and each keeps its best.

use crate::harness::{Bench, stderr, stdout};
use crate::rivals::{self, Lttng};
use crate::{row, row_without_target};
use std::process::Command;

const CALLS: &str = "500000";
const ROUNDS: usize = 15;

pub fn measure(bench: &Bench, cpu_time: bool) {
    let time = |command, kind: &str| nanoseconds(bench, command, &[kind, CALLS], cpu_time);
    let recorded = |kind: &str| {
        let mut command = bench.preloaded("./timing");
        command.env("CUVET_STACKS", if kind == "deep" { "1" } else { "0" });
        time(command, kind)
    };
    let (lttng, uftrace) = (Lttng::start(bench), rivals::has_uftrace(bench));
    let mut best = [f64::INFINITY; 8];
    for _ in 0..ROUNDS {
        let round = [
            time(bench.command("./timing"), "copy"),
            time(bench.command("./timing"), "floor"),
            recorded("copy"),
            recorded("launch"),
            recorded("threads"),
            recorded("deep"),
            lttng.as_ref().map_or(f64::NAN, |lttng| time(lttng.command("./timing"), "copy")),
            uftrace.map_or(f64::NAN, |()| time(rivals::under_uftrace(bench, "./timing"), "copy")),
        ];
        best = std::array::from_fn(|index| best[index].min(round[index]));
    }

    let [plain, floor, call, launch, threads, deep, under_lttng, under_uftrace] = best;
    let at_most = |what: &str, cost: f64, base: f64, base_name: &str, limit: f64| {
        let measured = format!("{cost:.0} ns, {:.2}× {base_name}", cost / base);
        row(what, measured, format!("at most {limit}×"), cost / base <= limit);
    };
    row_without_target("A call, unrecorded", format!("{plain:.0} ns"));
    row_without_target("The floor: two clock reads and 56 bytes into a mapped file", format!("{floor:.0} ns"));
    at_most("A call with four arguments and no stack", call, floor, "the floor", 1.5);
    for (what, cost, ready) in [
        ("The same under LTTng-UST, with entry and exit tracepoints", under_lttng, lttng.map(drop)),
        ("The same under uftrace, with arguments and result", under_uftrace, uftrace),
    ] {
        match ready {
            Ok(()) => row(what, format!("{cost:.0} ns, {:.1}× cuvet", cost / call), "at least 5×", cost / call >= 5.0),
            Err(why) => println!("| {what} | {why} | at least 5× | **not measured** |"),
        }
    }
    at_most("A launch with 8 parameters", launch, floor, "the floor", 3.0);
    at_most("A call on each of two threads", threads, call, "one thread", 1.2);
    row_without_target("A call with a repeated stack of 30 frames", format!("{deep:.0} ns"));
}

/// What a program says that each of its calls took.
pub fn nanoseconds(bench: &Bench, command: Command, arguments: &[&str], cpu_time: bool) -> f64 {
    figures(bench, command, arguments)[usize::from(cpu_time)]
}

/// Runs a program, drops its recording, and gives the numbers that it printed.
pub fn figures(bench: &Bench, mut command: Command, arguments: &[&str]) -> Vec<f64> {
    let output = command.args(arguments).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", stderr(&output));
    let _ = std::fs::remove_dir_all(bench.path("spools"));
    stdout(&output).split_whitespace().map(|it| it.parse().unwrap()).collect()
}
