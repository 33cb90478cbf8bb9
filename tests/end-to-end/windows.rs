//! Capture windows, and the options that take a part of a trace, on the simulated driver.

use crate::harness::{Bench, CUVET, stderr, stdout};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

const IN_USE: u64 = (1 << 20) + 1024;

fn bench() -> Bench {
    let bench = Bench::with_simulated_driver();
    bench.build("nvtx/phases.c", "phases", &["-g", "-lcuda"]);
    bench
}

struct Server(Child, BufReader<ChildStdout>);

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    fn record(bench: &Bench, options: &[&str]) -> Self {
        Self::start(bench.command(CUVET).arg("record").args(options).arg("./phases"))
    }

    fn run(mut self, phases: &[&str]) -> Self {
        for phase in phases {
            let mut line = String::new();
            writeln!(self.0.stdin.as_ref().unwrap(), "{phase}").unwrap();
            self.1.read_line(&mut line).unwrap();
            assert_eq!(line.trim(), *phase);
        }
        self
    }

    /// Gives what cuvet said.
    fn end(self) -> String {
        let output = self.0.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(7), "{}", stderr(&output));
        stderr(&output)
    }
}

fn await_trace(bench: &Bench) {
    let since = Instant::now();
    while !bench.path("trace.cuvet").exists() {
        assert!(since.elapsed() < Duration::from_secs(120), "no trace was written");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn trigger(bench: &Bench, arguments: &[&str]) {
    let output = bench.cuvet(&[&["trigger"], arguments].concat());
    assert!(output.status.success(), "{}", stderr(&output));
}

fn rules(report: &Value) -> Vec<&str> {
    let mut rules =
        Vec::from_iter(report["findings"].as_array().unwrap().iter().map(|it| it["rule"].as_str().unwrap()));
    rules.sort_unstable();
    rules
}

/// The report of `times` phases `serve`, and of nothing else.
#[track_caller]
fn assert_serves((code, report): (i32, Value), times: u64) {
    let summary = &report["summary"];
    assert_eq!((code, &report["verdict"], &report["not_checked"]), (0, &json!("clean"), &json!([])), "{report:#}");
    assert_eq!((&summary["kernels"], &summary["dtoh"]["count"]), (&json!(22 * times), &json!(times)));
    assert_eq!((&summary["peak_device_bytes"], &summary["peak"]["in_use_bytes"]), (&json!(IN_USE), &json!(IN_USE)));
}

#[test]
fn a_command_opens_and_ends_the_window_and_the_trace_is_written_while_the_program_runs_on() {
    let bench = bench();
    let server = Server::record(&bench, &["--trigger", "command", "--gpu-times"]).run(&["warm_up"]);
    trigger(&bench, &[]);
    let server = server.run(&["serve"]);
    trigger(&bench, &["--stop"]);
    assert!(bench.path("trace.cuvet").exists());
    let server = server.run(&["grow", "misbehave"]);
    assert_serves(bench.analyze(&["trace.cuvet"]), 1);
    assert_eq!(bench.cuvet(&["check", "trace.cuvet", "--no-baseline"]).status.code(), Some(0));
    // The first of the warm-up's, those of its capture, and the window's.
    assert_eq!(bench.recorded().calls_of("cuLaunchKernel").len(), 1 + 2 + 20);
    assert!(stderr(&bench.cuvet(&["trigger"])).contains("its window has ended"));
    assert!(server.run(&["serve"]).end().contains("the command runs on"));
    let mut left = bench.path("").read_dir().unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(left.find(|name| name != "phases" && name != "trace.cuvet"), None);
}

#[test]
fn a_range_opens_and_ends_it_and_a_fault_inside_names_memory_from_before() {
    let bench = bench();
    let phases = ["warm_up", "serve 1", "misbehave", "serve 2"];
    Server::record(&bench, &["--trigger", "range:serve"]).run(&phases).end();
    assert_serves(bench.analyze(&["trace.cuvet"]), 1);
    Server::record(&bench, &["--trigger", "range:misbehave"]).run(&phases).end();
    let (code, report) = bench.analyze(&["trace.cuvet"]);
    assert_eq!((code, rules(&report)), (1, vec!["illegal-address", "readback-per-run"]));
    let stale = report["findings"].as_array().unwrap().iter().find(|it| it["rule"] == "illegal-address").unwrap();
    let roles = Vec::from_iter(stale["related"].as_array().unwrap().iter().map(|it| &it["role"]));
    assert_eq!(roles, ["allocated", "freed"]);
    let (_, report) = bench.analyze(&["trace.cuvet", "--budget", "1MiB"]);
    assert!(rules(&report).contains(&"over-budget"));
    Server::record(&bench, &["--trigger", "range:leak"]).run(&["warm_up", "leak", "serve"]).end();
    assert_eq!(rules(&bench.analyze(&["trace.cuvet"]).1), ["leak"]);
}

#[test]
fn a_duration_ends_it_though_the_program_is_idle() {
    let bench = bench();
    let server = Server::record(&bench, &["--trigger", "range:serve", "--duration", "1s"]).run(&["warm_up", "serve"]);
    await_trace(&bench);
    server.run(&["misbehave"]).end();
    let report = bench.analyze(&["trace.cuvet"]).1;
    assert_eq!((rules(&report), &report["window"]["ends_early"]), (vec![], &json!(true)));
}

#[test]
fn a_window_that_never_opens_is_no_evidence_and_says_why() {
    let bench = bench();
    for (options, why) in [
        (&["--delay", "1h"][..], "ended during the delay"),
        (&["--trigger", "range:serve", "--delay", "1h"], "did not enter an NVTX range `serve`"),
        (&["--trigger", "command"], "ended before `cuvet trigger`"),
    ] {
        assert!(Server::record(&bench, options).run(&["warm_up", "serve"]).end().contains(why), "{options:?}");
        let (code, report) = bench.analyze(&["trace.cuvet"]);
        assert_eq!((code, rules(&report)), (2, vec![]), "{options:?}");
    }
}

#[test]
fn the_variables_work_without_record_and_in_a_folder_that_an_earlier_run_has_used() {
    let bench = bench();
    for times in [1, 2] {
        let server = Server::start(bench.preloaded("./phases").env("CUVET_TRIGGER", "command")).run(&["warm_up"]);
        trigger(&bench, &["spools"]);
        let server = server.run(&["serve"]);
        trigger(&bench, &["spools", "--stop"]);
        assert_serves(bench.analyze(&["spools"]), times);
        server.run(&["misbehave"]).end();
    }
}

#[test]
fn a_part_of_a_whole_trace_is_taken_by_range_or_by_time() {
    let bench = bench();
    Server::record(&bench, &[]).run(&["warm_up", "serve 1", "misbehave", "serve 2", "grow"]).end();
    let part = |options: &[&str]| bench.analyze(&[&["trace.cuvet", "--expect-failure"], options].concat());
    assert_serves(part(&["--within", "serve"]), 2);
    assert_serves(part(&["--within", "serve 2"]), 1);
    assert_eq!(rules(&part(&["--within", "mis*"]).1), ["illegal-address", "readback-per-run"]);
    for command in [&["analyze"][..], &["report", "-o", "empty"], &["export", "--to", "perfetto", "-o", "empty"]] {
        let ranges = "no range is named `srve`; the trace has `serve`, `misbehave`, `warm_up`, `grow`";
        for (option, hint) in [("--within=srve", ranges), ("--from=1h", "the trace lasts")] {
            let refused = bench.cuvet(&[command, &["trace.cuvet", option]].concat());
            assert!(refused.status.code() == Some(2) && stderr(&refused).contains(hint), "{}", stderr(&refused));
            assert!(!bench.path("empty").exists());
        }
    }

    let trace = bench.recorded();
    let zero = trace.calls[0]["start_ns"].as_u64().unwrap();
    let starts = trace.facts("range_start");
    let [from, until] = [1, 2].map(|index| format!("{}ns", starts[index]["time"].as_u64().unwrap() - zero));
    assert_serves(part(&["--from", &from, "--until", &until]), 1);

    for (command, output) in [(&["report"][..], "page.html"), (&["export", "--to", "perfetto"], "timeline")] {
        let text = |range| {
            let run = bench.cuvet(&[command, &["trace.cuvet", "--within", range, "-o", output]].concat());
            assert!(run.status.success(), "{}", stderr(&run));
            String::from_utf8_lossy(&std::fs::read(bench.path(output)).unwrap()).into_owned()
        };
        assert_eq!(["serve", "misbehave"].map(|range| text(range).contains("bounded")), [false, true], "{command:?}");
    }
    assert!(stdout(&bench.cuvet(&["analyze", "trace.cuvet", "--within", "serve"])).contains("calls are outside it"));
}

#[test]
fn wrong_settings_are_refused_with_the_way_out() {
    let bench = bench();
    for (arguments, hint) in [
        (&["record", "--delay", "soon", "true"][..], "such as 500ms"),
        (&["record", "--duration", "0", "true"], "longer than 0"),
        (&["record", "--trigger", "serve", "true"], "range:NAME"),
        (&["analyze", "trace.cuvet", "--from", "2", "--until", "1"], "later than --from"),
        (&["trigger"], "nothing is recording a window"),
    ] {
        let refused = bench.cuvet(arguments);
        assert!(refused.status.code() == Some(2) && stderr(&refused).contains(hint), "{arguments:?}");
    }
    let refused = bench.command(CUVET).env("CUVET_DURATION", "long").args(["record", "true"]).output().unwrap();
    assert!(refused.status.code() == Some(2) && stderr(&refused).contains("CUVET_DURATION"));
}
