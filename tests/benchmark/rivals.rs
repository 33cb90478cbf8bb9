//! The general tracers that a call's cost is compared with. An error says why one cannot be measured.

use crate::harness::{Bench, stderr};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const FUNCTION: &str = "cuMemcpyDtoHAsync_v2";
pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/benchmark");

fn succeeds(bench: &Bench, program: &str, arguments: &[&str]) -> bool {
    bench.command(program).args(arguments).output().is_ok_and(|output| output.status.success())
}

pub fn has_uftrace(bench: &Bench) -> Result<(), &'static str> {
    succeeds(bench, "uftrace", &["--version"]).then_some(()).ok_or("not installed: `apt install uftrace`")
}

pub fn under_uftrace(bench: &Bench, program: &str) -> Command {
    let (arguments, result) = (format!("{FUNCTION}@arg1,arg2,arg3,arg4"), format!("{FUNCTION}@retval"));
    let mut command = bench.command("uftrace");
    command.args(["record", "--force", "--no-event", "-A", &arguments, "-R", &result, program]);
    command
}

/// A session in a daemon of the benchmark's own.
pub struct Lttng<'a> {
    bench: &'a Bench,
    daemon: Child,
}

impl<'a> Lttng<'a> {
    pub fn start(bench: &'a Bench) -> Result<Self, &'static str> {
        const ABSENT: &str = "not installed: `apt install lttng-tools liblttng-ust-dev`";
        if !succeeds(bench, "cc", &["-E", "-include", "lttng/ust-version.h", "-xc", "/dev/null"]) {
            return Err(ABSENT);
        }
        bench.library("benchmark/tracepoints.c", "tracepoints.so", &["-O2", "-I", SOURCES, "-llttng-ust"]);
        let (mut daemon, ready) = (bench.command("lttng-sessiond"), bench.path("lttng.pid"));
        daemon.env("LTTNG_HOME", bench.path("")).args(["--no-kernel", "--pidfile"]).arg(&ready);
        let mut lttng = Self { bench, daemon: daemon.stderr(Stdio::null()).spawn().map_err(|_| ABSENT)? };
        let deadline = Instant::now() + Duration::from_secs(20);
        while !(ready.exists() && lttng.control("create costs --output lttng-trace").is_ok()) {
            if lttng.daemon.try_wait().unwrap().is_some() || Instant::now() > deadline {
                return Err("lttng-sessiond did not start; is another running?");
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        // Blocking, since by default it drops what does not fit its buffers, and cuvet drops nothing.
        lttng.control("enable-channel --userspace --subbuf-size 4M --num-subbuf 4 --blocking-timeout inf all").unwrap();
        lttng.control("enable-event --userspace --channel all cuvet_benchmark:*").unwrap();
        lttng.control("start").unwrap();
        Ok(lttng)
    }

    fn control(&self, words: &str) -> Result<(), String> {
        let mut command = self.bench.command("lttng");
        command.env("LTTNG_HOME", self.bench.path("")).arg("--no-sessiond").args(words.split(' '));
        let output = command.output().unwrap();
        output.status.success().then_some(()).ok_or_else(|| stderr(&output))
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = self.bench.command(program);
        command.env("LTTNG_HOME", self.bench.path("")).env("LTTNG_UST_ALLOW_BLOCKING", "1");
        command.env("LD_PRELOAD", "./tracepoints.so");
        command
    }
}

impl Drop for Lttng<'_> {
    fn drop(&mut self) {
        if let Ok(None) = self.daemon.try_wait() {
            // SIGKILL would leave its helpers behind.
            let _ = kill(Pid::from_raw(self.daemon.id() as i32), Signal::SIGTERM);
            let _ = self.daemon.wait();
        }
    }
}
