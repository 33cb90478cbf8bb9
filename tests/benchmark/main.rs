//! `cargo bench`: what recording and analysis cost, on a driver that does nothing. Of the timed calls, only the deep
//! one takes stacks.

#[allow(dead_code)]
#[path = "../end-to-end/harness.rs"]
mod harness;

use harness::{Bench, stdout};
use std::time::Instant;

const CALLS: u32 = 2_000_000;
const REPEATS: usize = 7;

fn median(mut measure: impl FnMut() -> f64) -> f64 {
    let mut samples = [(); REPEATS].map(|()| measure());
    samples.sort_by(f64::total_cmp);
    samples[REPEATS / 2]
}

fn main() {
    let bench = Bench::with_null_driver(&["-O2"]);
    bench.build("process/timing.c", "timing", &["-O2", "-lcuda"]);
    let calls = CALLS.to_string();
    let time = |kind: &str, recorded: bool| {
        median(|| {
            let _ = std::fs::remove_dir_all(bench.path("spools"));
            let mut command = if recorded { bench.preloaded("./timing") } else { bench.command("./timing") };
            command.env("CUVET_STACKS", if kind == "deep" { "1" } else { "0" });
            stdout(&command.args([kind, &calls]).output().unwrap()).trim().parse().unwrap()
        })
    };
    for (what, kind, recorded) in [
        ("A call, unrecorded", "copy", false),
        ("The floor: two clock reads and 56 bytes into a mapped file", "floor", false),
        ("A call with four arguments", "copy", true),
        ("The same on each of two threads", "threads", true),
        ("A launch with 8 parameters", "launch", true),
        ("A call with four arguments and a repeated stack of 30 frames", "deep", true),
    ] {
        println!("| {what} | {:.0} ns |", time(kind, recorded));
    }

    assert!(bench.record(&["./timing", "loop", &calls]).status.success());
    let bytes = std::fs::metadata(bench.path("trace.cuvet")).unwrap().len();
    println!("| The packed trace of a steady loop | {:.1} bytes a call |", bytes as f64 / f64::from(CALLS));
    let seconds = median(|| {
        let started = Instant::now();
        assert_eq!(bench.analyze(&["trace.cuvet"]).1["summary"]["kernels"], CALLS / 8 * 6);
        started.elapsed().as_secs_f64()
    });
    println!("| `analyze` on that trace | {:.1} million calls a second |", f64::from(CALLS) / seconds / 1e6);
}
