//! What Python's stacks cost, with the `python3` that is on the path.

use crate::calls::{figures, nanoseconds};
use crate::harness::{Bench, stdout};
use crate::rivals::SOURCES;
use crate::row_without_target;
use std::process::Command;

const CALLS: &str = "50000";
const ROUNDS: usize = 5;

pub fn measure(bench: &Bench, cpu_time: bool) {
    let Some(version) = evaluate(bench, "import sys; print(*sys.version_info[:2], sep='.')") else {
        return row_without_target("Python's stacks", "not measured: no `python3`");
    };
    let script = format!("{SOURCES}/timing.py");
    assert!(bench.preloaded("python3").args([&script, "main", "1"]).output().unwrap().status.success());
    if bench.trace("spools").facts("frame").is_empty() {
        return row_without_target("Python's stacks", "not measured: the shim cannot read this `python3`'s");
    }
    for (kind, thread) in [("main", "the main thread"), ("other", "another thread")] {
        let best = |command: &dyn Fn() -> Command| {
            let times = (0..ROUNDS).map(|_| nanoseconds(bench, command(), &[&script, kind, CALLS], cpu_time));
            times.fold(f64::INFINITY, f64::min)
        };
        let more = best(&|| bench.preloaded("python3")) - best(&|| bench.command("python3"));
        row_without_target(
            format!("A call under 30 repeated frames of Python {version}, on {thread}"),
            format!("{more:.0} ns more"),
        );
    }
    match evaluate(bench, "import torch; print(torch.__version__)") {
        Some(version) => under_pytorch(bench, &version),
        None => row_without_target("A launch from PyTorch's stacks", "not measured: `python3` has no `torch`"),
    }
}

fn evaluate(bench: &Bench, code: &str) -> Option<String> {
    let output = bench.command("python3").args(["-c", code]).output().ok()?;
    output.status.success().then(|| stdout(&output).trim().into())
}

/// Always by the clock on the wall.
fn under_pytorch(bench: &Bench, version: &str) {
    bench.library("benchmark/under_pytorch.c", "hook.so", &["-O2", "-l:libcuda.so.1"]);
    let time = |mut command: Command, stacks: &str| -> [f64; 2] {
        let shim = command.get_envs().find(|(name, _)| *name == "LD_PRELOAD").and_then(|(_, value)| value);
        let preloads = std::env::join_paths(shim.into_iter().chain([bench.path("hook.so").as_os_str()])).unwrap();
        command.env("LD_PRELOAD", preloads).env("CUVET_STACKS", stacks);
        figures(bench, command, &[&format!("{SOURCES}/under_pytorch.py")]).try_into().unwrap()
    };
    let mut best = [f64::INFINITY; 4];
    for _ in 0..ROUNDS {
        let [plain, between] = time(bench.command("python3"), "1");
        let [with, without] = ["1", "0"].map(|stacks| time(bench.preloaded("python3"), stacks)[0]);
        best = std::array::from_fn(|index| best[index].min([plain, between, with, without][index]));
    }
    let [plain, between, with, without] = best;
    for (what, more) in [
        (format!("Inside a launch from the stacks of PyTorch {version}"), with - plain),
        ("The same with no stack".into(), without - plain),
    ] {
        let share = format!("{:.1}% of the {:.1} µs between two", 100.0 * more / between, between / 1000.0);
        row_without_target(what, format!("{more:.0} ns more, {share}"));
    }
}
