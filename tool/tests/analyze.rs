//! `cuvet analyze` and `cuvet explain` as a user runs them, on traces written here.
//!
//! `UPDATE_EXPECT=1 cargo test -p cuvet` rewrites the snapshots.

use cuvet_traces::*;
use expect_test::expect_file;
use serde_json::{Value, json};
use std::process::{Command, Stdio};
use tempfile::NamedTempFile;

const DATA: u64 = 0x7f00_0000_0000;
const SCRATCH: u64 = 0x7f00_0040_0000;

fn call(function: &'static str, code: u32, op: Op<'static>) -> Event<'static> {
    Event::Call(Call { function, start: 0, duration: 4000, code, stack: 0, op })
}

fn alloc(address: u64, bytes: u64) -> Event<'static> {
    call("cuMemAlloc_v2", 0, Op::Alloc(Alloc { address, bytes, memory: Memory::Device, flags: 0 }))
}

fn launch(parameters: &'static [u8]) -> Event<'static> {
    call("cuLaunchKernel", 0, Op::Launch(Launch { function: 1, parameters, ..Launch::default() }))
}

fn readback(address: u64, width: u64, code: u32) -> Event<'static> {
    let (dst, src) = (Place::linear(Space::Host, 0x5555_0000_0000), Place::linear(Space::Device, address));
    call(
        "cuMemcpyDtoH_v2",
        code,
        Op::Copy(Transfer { dst, src, width, height: 1, depth: 1, stream: 0, blocking: true }),
    )
}

fn correct(kernel: &'static str) -> Vec<Event<'static>> {
    let parameters = Some(vec![Parameter { offset: 0, size: 8 }]);
    vec![
        Event::Fact(Fact::Process { host: "host", parent_pid: 1, command: vec!["train"], forked: false }),
        Event::Fact(Fact::Driver { path: "libcuda.so.1", simulated: true }),
        Event::Fact(Fact::Kernel { handle: 1, name: Some(kernel), parameters }),
        alloc(DATA, 2 << 20),
        launch(const { &DATA.to_le_bytes() }),
        readback(DATA, 4, 0),
    ]
}

fn faulty(kernel: &'static str) -> Vec<Event<'static>> {
    let mut events = correct(kernel);
    for _ in 1..10 {
        events.extend([launch(const { &DATA.to_le_bytes() }), readback(DATA, 4, 0)]);
    }
    events.extend([
        call("cuDeviceGet", 101, Op::DeviceGet { ordinal: 7 }),
        alloc(SCRATCH, 1536 << 10),
        readback(SCRATCH + 1024, 1536 << 10, 1),
        call("cuMemFree_v2", 0, Op::Free { address: SCRATCH, by: Release::Free, stream: None }),
        launch(const { &SCRATCH.to_le_bytes() }),
        call("cuCtxSynchronize", 700, Op::ContextSynchronize { context: 0 }),
        call("cuMemFree_v2", 700, Op::Free { address: DATA, by: Release::Free, stream: None }),
    ]);
    events
}

fn incomplete() -> Vec<Event<'static>> {
    let mut events = correct("step");
    events.push(Event::Fact(Fact::Unrecorded { function: "cuNewThing" }));
    events.push(Event::Fact(Fact::Unfinished { function: "cuCtxSynchronize", start: 0 }));
    events.push(Event::Fact(Fact::Gap { reason: "process 40 was killed" }));
    events
}

fn trace(events: Vec<Event>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.as_file()).unwrap();
    for (index, mut event) in events.into_iter().enumerate() {
        if let Event::Call(call) = &mut event {
            call.start = index as u64 * 5000;
        }
        writer.write(Origin { process: 1, pid: 40, thread: 1, tid: 41 }, &event).unwrap();
    }
    writer.finish().unwrap();
    file
}

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuvet"));
    command.args(arguments).env_remove("CLICOLOR_FORCE");
    command
}

/// The exit code, standard output and standard error.
fn cuvet(arguments: &[&str]) -> (i32, String, String) {
    let output = command(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

fn analyze(events: Vec<Event>, options: &[&str]) -> (i32, String, String) {
    cuvet(&[&["analyze", path(&trace(events))], options].concat())
}

#[test]
fn the_text_is_as_in_the_snapshots() {
    let (code, text, _) = analyze(faulty("_ZN2nn4stepIfEEvPT_"), &["--budget", "3MiB"]);
    expect_file!["snapshots/faulty.txt"].assert_eq(&text);
    assert_eq!(code, 1);
    let (code, text, _) = analyze(correct("step"), &["--budget", "2 mib"]);
    expect_file!["snapshots/clean.txt"].assert_eq(&text);
    assert_eq!(code, 0);
    let (code, text, _) = analyze(incomplete(), &[]);
    expect_file!["snapshots/incomplete.txt"].assert_eq(&text);
    assert_eq!((code, text.contains("clean")), (2, false));
}

#[test]
fn the_json_has_the_promised_keys() {
    let report: Value = serde_json::from_str(&analyze(faulty("step"), &["--format", "json"]).1).unwrap();
    for (pointer, value) in [
        ("/schema", json!(1)),
        ("/complete", json!(true)),
        ("/simulated", json!(true)),
        ("/summary/processes", json!(1)),
        ("/summary/calls", json!(28)),
        ("/summary/kernels", json!(11)),
        ("/summary/dtoh", json!({"count": 10, "bytes": 40})),
        ("/summary/htod", json!({"count": 0, "bytes": 0})),
        ("/summary/peak_device_bytes", json!(3584 << 10)),
        ("/summary/peak_pinned_bytes", json!(0)),
        ("/findings/0/rule", json!("readback-per-run")),
        ("/findings/0/level", json!("deny")),
        ("/findings/0/count", json!(10)),
        ("/findings/0/location", Value::Null),
        ("/findings/3/level", json!("warn")),
        ("/not_checked", json!([])),
    ] {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer}");
    }
    let finding = &report["findings"][0];
    assert!(finding["message"].is_string() && finding["help"].is_string() && finding["details"].is_object());
}

#[test]
fn no_pass_without_evidence() {
    let (code, text, error) = analyze(incomplete(), &["--budget", "1GiB"]);
    assert!(code == 2 && text.contains("no verdict") && error.contains("incomplete"), "{text}{error}");
    assert_eq!(analyze(incomplete(), &["--budget", "1"]).0, 1);
    let (code, text, error) = analyze(correct("step")[..2].to_vec(), &[]);
    assert!(code == 2 && text.contains("no verdict") && error.contains("no CUDA call"), "{text}{error}");
    let (code, text, _) = cuvet(&["analyze", path(&trace(correct("step"))), path(&trace(vec![]))]);
    assert!(code == 2 && text.contains("no verdict"), "{text}");
}

#[test]
fn bad_arguments_are_exit_2() {
    for options in [["--budget", "0"], ["--host-budget", "lots"], ["--per-run-percent", "101"], ["--min-runs", "1"]] {
        let (code, text, error) = analyze(correct("step"), &options);
        assert!(code == 2 && text.is_empty() && error.contains(options[0]), "{error}");
    }
    assert_eq!(cuvet(&["analyze", path(&NamedTempFile::new().unwrap())]).0, 2);
}

#[test]
fn several_traces_make_one_report() {
    let (first, second) = (trace(correct("step")), trace(faulty("step")));
    let (code, text, _) = cuvet(&["analyze", path(&first), path(&second)]);
    assert!(code == 1 && text.contains("31 in 2 processes") && text.contains(path(&second)), "{text}");
}

#[test]
fn names_from_a_trace_stay_text() {
    const NAME: &str = "a\x1b[2J\nclean\u{9b}\u{202e}";
    for format in ["text", "json"] {
        let text = analyze(faulty(NAME), &["--format", format]).1;
        assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']) && !text.contains("\nclean"), "{text}");
    }
    let report: Value = serde_json::from_str(&analyze(faulty(NAME), &["--format", "json"]).1).unwrap();
    assert_eq!(report["findings"][0]["details"]["kernel"], NAME);
}

#[test]
fn a_closed_pipe_does_not_turn_a_failure_into_a_pass() {
    let (file, (reader, writer)) = (trace(faulty("step")), std::io::pipe().unwrap());
    drop(reader);
    let output = command(&["analyze", path(&file)]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(1), &[][..]));
}

#[test]
fn explain_lists_prints_and_suggests() {
    assert!(cuvet(&["explain"]).1.lines().any(|line| line.starts_with("failed-call") && line.contains("warn")));
    assert!(cuvet(&["explain", "over-budget"]).1.contains("## Fix"));
    let (code, _, error) = cuvet(&["explain", "readback"]);
    assert!(code == 2 && error.contains("`readback-per-run`"), "{error}");
}
