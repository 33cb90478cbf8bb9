//! What recording the libraries costs a process that has none, and one that calls them.

use crate::harness::Bench;
use crate::usage::Usage;
use crate::{row, row_without_target};
use std::process::Command;

const STARTS: usize = 201;
const CALLS: u32 = 1_000_000;

pub fn measure(bench: &Bench, cpu_time: bool) {
    let median_start = |mut command: Command| {
        let mut samples = [(); STARTS].map(|()| Usage::of(&mut command, cpu_time).seconds * 1e3);
        samples.sort_by(f64::total_cmp);
        samples[STARTS / 2]
    };
    let added = median_start(bench.preloaded("true")) - median_start(bench.command("true"));
    row("Start-up of a process that never uses CUDA", format!("{added:.2} ms more"), "under 5 ms", added < 5.0);

    bench.library("libraries/mock.c", "driver/libcublas.so.13", &["-Dcublas", "-Wl,-soname,libcublas.so.13"]);
    let flags = ["-O2", "-l:libcublas.so.13", "-Wl,--allow-shlib-undefined"];
    bench.build("benchmark/library_timing.c", "library_timing", &flags);
    let best = Usage::best(|| {
        let mut command = bench.preloaded("./library_timing");
        let usage = Usage::of(command.env("CUVET_STACKS", "0").arg(CALLS.to_string()), cpu_time);
        std::fs::remove_dir_all(bench.path("spools")).unwrap();
        usage
    });
    row_without_target("A library's call with no stack", format!("{:.0} ns", best.seconds * 1e9 / f64::from(CALLS)));
}
