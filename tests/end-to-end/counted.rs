//! Runs process/counted.c, which counts its own calls, and holds a trace against that count.

use crate::harness::Bench;
use cuvet_traces::{Event, Fact, ReadError};
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

const THREADS: usize = 3;

pub fn bench() -> Bench {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/counted.c", "counted", &["-lcuda"]);
    bench
}

pub struct Running {
    pub child: Child,
    /// The program's, which is not the child under `cuvet record`.
    pub pid: i32,
    output: BufReader<ChildStdout>,
}

impl Running {
    /// Returns as the program is about to make its first call.
    pub fn start(command: &mut Command) -> Self {
        // A killed `record` leaves its manifest behind.
        command.env("TMPDIR", env!("CARGO_TARGET_TMPDIR"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (mut output, mut pid) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut pid).unwrap();
        Self { child, pid: pid.trim().parse().unwrap(), output }
    }

    pub fn await_calls(&mut self) {
        assert!(self.output.read_line(&mut String::new()).unwrap() > 0);
    }

    /// Waits for the program as well as the child.
    pub fn end(mut self) -> std::process::ExitStatus {
        std::io::copy(&mut self.output, &mut std::io::sink()).unwrap();
        self.child.wait().unwrap()
    }
}

pub fn send(signal: i32, pid: i32) {
    // SAFETY: signals a process, or a group, that the test started and that has not been collected.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// How many calls had returned on each thread.
pub fn returned(bench: &Bench) -> [u32; THREADS] {
    let bytes = std::fs::read(bench.path("counts")).unwrap();
    std::array::from_fn(|thread| u32::from_ne_bytes(bytes.as_chunks().0[thread]))
}

pub fn spool_folder(bench: &Bench) -> Option<PathBuf> {
    let mut entries = bench.path("").read_dir().unwrap().map(Result::unwrap);
    entries.find(|entry| entry.file_name().to_string_lossy().starts_with("cuvet-spool-")).map(|entry| entry.path())
}

#[derive(Debug, Default, PartialEq)]
pub struct Recorded {
    pub calls: [u32; THREADS],
    pub children: u32,
    pub incomplete: bool,
}

impl Recorded {
    /// Checks that each thread's calls are in order, with none left out.
    pub fn read(trace: &Path) -> Self {
        let mut recorded = Self::default();
        let outcome = cuvet_traces::read(trace, &mut |_, event| {
            match event {
                Event::Call(call) => match recorded.calls.get_mut((call.code >> 24) as usize - 1) {
                    Some(count) => {
                        *count += 1;
                        assert_eq!(call.code & 0xff_ffff, *count);
                    }
                    None => recorded.children += 1,
                },
                Event::Fact(Fact::Gap { .. }) => recorded.incomplete = true,
                _ => {}
            }
            ControlFlow::Continue(())
        });
        assert!(matches!(outcome, Ok(()) | Err(ReadError::NoSpools { .. })), "{outcome:?}");
        recorded
    }
}
