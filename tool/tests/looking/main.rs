//! `cuvet stats`, `cuvet export`, and `analyze` on many ranks, on traces written here with known times.

use cuvet_traces::library::{Library, LibraryCall, LibraryOp};
use cuvet_traces::*;
use serde_json::{Value, json};
use std::fs;
use std::process::Command;
use tempfile::TempDir;

const DATA: u64 = 0x7f00_0000_0000;

/// One process of a job: a loop of 100 runs, in which launch N takes N µs.
#[derive(Clone, Copy)]
struct Worker {
    rank: Option<u32>,
    host: &'static str,
    kernel: &'static str,
    bytes: u64,
    reads_back: bool,
    /// Every other launch runs for 7 µs.
    has_device_times: bool,
    calls_library: bool,
    is_killed: bool,
}

const WORKER: Worker = Worker {
    rank: None,
    host: "node",
    kernel: "_Z4stepPf",
    bytes: 1 << 20,
    reads_back: true,
    has_device_times: false,
    calls_library: false,
    is_killed: false,
};

impl Worker {
    fn events(self) -> Vec<Event<'static>> {
        let call =
            |function, start, duration, code, op| Event::Call(Call { function, start, duration, code, stack: 0, op });
        let alloc = Op::Alloc(Alloc { address: DATA, bytes: self.bytes, memory: Memory::Device, flags: 0 });
        let (dst, src) = (Place::linear(Space::Host, 0x5555_0000_0000), Place::linear(Space::Device, DATA));
        let copy = Transfer { dst, src, width: 4, height: 1, depth: 1, stream: 0, blocking: true };
        let launch = Launch { function: 1, ..Launch::default() };
        let mut events =
            vec![Event::Fact(Fact::Process { host: self.host, parent_pid: 1, command: vec![], forked: false })];
        events.extend(self.rank.map(|rank| Event::Fact(Fact::Rank { rank })));
        events.push(Event::Fact(Fact::Kernel { handle: 1, name: Some(self.kernel), parameters: Some(vec![]) }));
        events.push(call("cuMemAlloc_v2", 0, 500, 0, alloc));
        for run in 1..=100 {
            let start = run * 1_000_000;
            events.push(call("cuLaunchKernel", start, run * 1000, 0, Op::Launch(launch)));
            let number = events.iter().filter(|event| matches!(event, Event::Call(_))).count() as u64;
            events.extend(self.reads_back.then(|| call("cuMemcpyDtoH_v2", start + 200_000, 3000, 0, Op::Copy(copy))));
            let ran = Fact::Execution {
                call: number,
                device: 0,
                stream: 0,
                start,
                duration: 7000,
                work: Node::Launch(launch),
            };
            events.extend((self.has_device_times && run % 2 == 0).then_some(Event::Fact(ran)));
        }
        events.push(call("cuStreamQuery", 200_000_000, 10, 600, Op::StreamQuery { stream: 0 }));
        events.push(call("cuDeviceGetAttribute", 200_000_100, 10, 1, Op::None));
        let refused = LibraryCall { library: Library::Cublas, status: Some(7), op: LibraryOp::None };
        events.extend(self.calls_library.then(|| call("cublasSgemm_v2", 200_000_200, 20, 0, Op::Library(refused))));
        for (function, library, status) in
            [("ncclCommFinalize", Library::Nccl, 7), ("cublasLtMatmulAlgoCheck", Library::Cublas, 15)]
        {
            let harmless = Op::Library(LibraryCall { library, status: Some(status), op: LibraryOp::None });
            events.extend(self.calls_library.then(|| call(function, 200_000_300, 20, 0, harmless)));
        }
        events.extend(self.is_killed.then_some(Event::Fact(Fact::Gap { reason: "process 40 was killed" })));
        events
    }
}

struct Folder(TempDir);

impl Folder {
    /// With the workers in the trace `job`.
    fn with(workers: &[Worker]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("job", workers);
        folder
    }

    fn write(&self, name: &str, workers: &[Worker]) {
        let mut writer = Writer::new(fs::File::create(self.path(name)).unwrap()).unwrap();
        for (worker, process) in workers.iter().zip(1..) {
            let origin = Origin { process, pid: 39 + process, thread: 1, tid: 39 + process };
            worker.events().iter().for_each(|event| writer.write(origin, event).unwrap());
            writer.write(origin, &Event::Fact(Fact::ProcessEnd { time: 0, ending: Ending::Exit(0) })).unwrap();
        }
        writer.finish().unwrap();
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuvet"));
        command.args(line.split(' ')).current_dir(self.0.path()).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command.env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
        command
    }

    /// The exit code, standard output and standard error.
    fn cuvet(&self, line: &str) -> (i32, String, String) {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    fn json(&self, line: &str) -> Value {
        let (_, text, error) = self.cuvet(&format!("{line} --format json"));
        serde_json::from_str(&text).expect(&error)
    }
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn finding<'a>(report: &'a Value, rule: &str) -> &'a Value {
    let found = Vec::from_iter(report["findings"].as_array().unwrap().iter().filter(|it| it["rule"] == rule));
    assert_eq!(found.len(), 1, "{report:#}");
    found[0]
}

#[test]
fn a_finding_that_ranks_share_is_reported_once_in_one_trace_or_many() {
    let worker = |rank| Worker { rank: Some(rank), reads_back: rank != 3, bytes: 1000 + u64::from(rank % 4), ..WORKER };
    let workers = [0, 1, 2, 3, 4].map(|rank| Worker { host: ["a", "b", "c", "d", "e"][rank as usize], ..worker(rank) });
    let folder = Folder::with(&workers);
    (0..5).for_each(|rank| folder.write(&rank.to_string(), &[workers[rank]]));
    for traces in ["job", "0 1 2 3 4"] {
        let report = folder.json(&format!("analyze {traces} --budget 1001"));
        let (readback, budget) = (finding(&report, "readback-per-run"), finding(&report, "over-budget"));
        assert_eq!((&readback["count"], &readback["details"]["processes"]), (&json!(400), &json!(4)));
        assert_eq!(column(&readback["ranks"], "rank"), json!([0, 1, 2, 4]));
        assert_eq!(column(&readback["ranks"], "host"), json!(["a", "b", "c", "e"]));
        assert_eq!(column(&readback["ranks"], "count"), json!([100, 100, 100, 100]));
        assert_eq!(
            (column(&budget["ranks"], "rank"), &budget["details"]["required_bytes"]),
            (json!([2, 3]), &json!(1003))
        );
        assert_eq!(
            (&report["summary"]["kernels"], &report["summary"]["peak_device_bytes"]),
            (&json!(500), &json!(1003))
        );
        let (code, text, _) = folder.cuvet(&format!("analyze {traces}"));
        assert!(code == 1 && text.contains("seen in 4 of 5 processes (ranks 0-2, 4)"), "{text}");
    }
}

#[test]
fn the_report_and_the_error_do_not_depend_on_the_number_of_threads() {
    let folder = Folder::with(&[WORKER, WORKER]);
    folder.write("killed", &[Worker { is_killed: true, kernel: "other", ..WORKER }]);
    folder.write("clean", &[Worker { reads_back: false, ..WORKER }]);
    for traces in ["clean job killed job clean killed", "job missing clean absent"] {
        let [one, many] = [1, 6].map(|jobs| folder.cuvet(&format!("analyze {traces} --jobs {jobs}")));
        assert_eq!(one, many);
        assert!(one.1.contains("killed: process 40 was killed") || one.2.contains("missing"), "{one:?}");
    }
    assert!(folder.cuvet("analyze job").1.contains("seen in 2 of 2 processes (pids 40, 41)"));
    assert!(folder.cuvet("analyze killed clean ./killed").1.contains("2 of 3 processes (killed, ./killed)"));
}

#[test]
fn a_timeline_replaces_a_file_only_when_it_is_whole_and_never_the_trace() {
    let folder = Folder::with(&[WORKER]);
    assert_eq!(folder.cuvet("export job --to perfetto -o out").0, 0);
    let [trace, timeline] = ["job", "out"].map(|name| fs::read(folder.path(name)).unwrap());
    for line in ["job missing --to perfetto -o out", "job --to perfetto -o ./job", "job --to perfetto -o ."] {
        assert_eq!(folder.cuvet(&format!("export {line}")).0, 2, "{line}");
    }
    assert_eq!(["job", "out"].map(|name| fs::read(folder.path(name)).unwrap()), [trace, timeline]);
    assert_eq!(fs::read_dir(folder.path(".")).unwrap().count(), 2);
}

#[test]
fn no_output_replaces_another_trace() {
    let folder = Folder::with(&[Worker { reads_back: false, ..WORKER }]);
    folder.write("other", &[WORKER]);
    let before = fs::read(folder.path("other")).unwrap();
    for line in [
        "export --to perfetto -o @ job",
        "report -o @ job",
        "analyze job --also json=@",
        "check job --no-baseline --also sarif=@",
    ] {
        let (code, _, error) = folder.cuvet(&line.replace('@', "other"));
        assert!(code == 2 && error.contains("other is a trace"), "{line}: {error}");
        assert_eq!([(); 2].map(|()| folder.cuvet(&line.replace('@', "out")).0), [0, 0], "{line}");
    }
    assert_eq!(fs::read(folder.path("other")).unwrap(), before);
}

#[test]
fn pack_keeps_its_input_and_only_a_trace_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::with(&[WORKER]);
    assert!(folder.cuvet("pack job -o ./job").2.contains("is the trace itself"));
    let script =
        r#"umask 022; "$0" pack job -o packed && "$0" report job -o page && "$0" export job --to perfetto -o line"#;
    let mut shell = Command::new("sh");
    assert!(
        shell
            .args(["-c", script, env!("CARGO_BIN_EXE_cuvet")])
            .current_dir(folder.path("."))
            .output()
            .unwrap()
            .status
            .success()
    );
    let mode = |name| folder.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["packed", "page", "line"].map(mode), [0o600, 0o644, 0o644]);
}

#[test]
fn a_signal_leaves_no_working_file() {
    use nix::sys::signal::{Signal, kill};
    use std::os::unix::process::ExitStatusExt;
    let parquet = cfg!(feature = "tables").then_some("export /dev/stdin --to parquet -o .");
    let lines = ["export /dev/stdin --to perfetto -o out", "pack /dev/stdin -o out", "report /dev/stdin -o out"];
    for line in lines.into_iter().chain(parquet) {
        let folder = Folder(TempDir::new().unwrap());
        let entries = || fs::read_dir(folder.path(".")).unwrap().count();
        // It waits for a trace that never comes.
        let (reader, _writer) = std::io::pipe().unwrap();
        let mut child = folder.command(line).env("TMPDIR", folder.path(".")).stdin(reader).spawn().unwrap();
        while entries() == 0 {
            assert_eq!(child.try_wait().unwrap(), None, "{line}");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        kill(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
        assert_eq!((child.wait().unwrap().signal(), entries()), (Some(libc::SIGTERM), 0), "{line}");
    }
}

#[test]
fn a_dump_in_json_holds_nothing_that_a_terminal_obeys() {
    let folder = Folder::with(&[Worker { kernel: "a\u{9b}2J\u{202e}", ..WORKER }]);
    let text = folder.cuvet("dump job --format jsonl --facts").1;
    assert!(text.is_ascii() && text.matches(r"a\u009b2J\u202e").count() == 101, "{text:.600}");
}

#[test]
fn every_command_ends_quietly_on_a_closed_pipe() {
    let folder = Folder::with(&[Worker { reads_back: false, ..WORKER }]);
    let lines = "--help,analyze job,check job --no-baseline,diff job job,dump job,dump job --format jsonl,explain,\
                 explain leak,doctor,demo,shim-path,sim-path,completions bash,man,export job --to perfetto -o /dev/stdout";
    let with_tables = ["stats job", "stats job --format json"].into_iter().filter(|_| cfg!(feature = "tables"));
    for line in lines.split(',').chain(with_tables) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""), "{line}");
    }
}

#[test]
fn completions_and_manual_pages_have_the_public_commands() {
    let folder = Folder::with(&[]);
    for shell in ["bash", "zsh", "fish"] {
        let script = folder.cuvet(&format!("completions {shell}")).1;
        assert!(script.contains("host-budget") && !script.contains("demo-program"), "{shell}");
    }
    assert!(folder.cuvet("man").1.contains(r"cuvet\-export(1)"));
    assert!(folder.cuvet("man analyze").1.contains(r"\-\-budget"));
    assert_eq!((folder.cuvet("man nothing").0, folder.cuvet("man -o man/man1").0), (2, 0));
    assert_eq!(fs::read_to_string(folder.path("man/man1/cuvet-analyze.1")).unwrap(), folder.cuvet("man analyze").1);
}

#[cfg(not(feature = "tables"))]
#[test]
fn what_needs_polars_says_so() {
    let folder = Folder::with(&[WORKER]);
    for line in ["stats job --by site", "export job --to parquet -o tables"] {
        let (code, _, error) = folder.cuvet(line);
        assert!(code == 2 && error.contains("`tables` feature"), "{error}");
    }
}

mod report;
#[cfg(feature = "tables")]
mod tables;
