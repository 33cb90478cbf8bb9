//! A temporary folder in which a test builds programs and runs `cuvet`.

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub const CUVET: &str = env!("CARGO_BIN_EXE_cuvet");
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");

pub struct Bench {
    folder: tempfile::TempDir,
    /// The folder of the driver that programs link to and run on.
    driver: PathBuf,
}

impl Bench {
    /// Programs find only a driver that the test gives them.
    pub fn without_driver() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { driver: folder.path().join("driver"), folder }
    }

    pub fn with_null_driver(flags: &[&str]) -> Self {
        Self::with_driver("null_driver.c", flags)
    }

    /// Builds the driver from a file of tests/programs.
    pub fn with_driver(source: &str, flags: &[&str]) -> Self {
        let bench = Self::without_driver();
        std::fs::create_dir(&bench.driver).unwrap();
        bench.library(source, "driver/libcuda.so.1", &[&["-Wl,-soname,libcuda.so.1"], flags].concat());
        std::os::unix::fs::symlink("libcuda.so.1", bench.driver.join("libcuda.so")).unwrap();
        bench
    }

    pub fn with_simulated_driver() -> Self {
        let bench = Self::without_driver();
        Self { driver: stdout(&bench.cuvet(&["sim-path"])).trim().into(), ..bench }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Compiles a file of tests/programs to `name`.
    pub fn build(&self, source: &str, name: &str, flags: &[&str]) {
        let mut compiler = self.command("cc");
        compiler
            .args(["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", name])
            .arg(Path::new(PROGRAMS).join(source));
        let built = compiler.arg("-L").arg(&self.driver).arg("-Wl,--no-as-needed").args(flags).arg("-ldl").output();
        assert!(built.as_ref().unwrap().status.success(), "{}", stderr(&built.unwrap()));
    }

    pub fn library(&self, source: &str, name: &str, flags: &[&str]) {
        self.build(source, name, &[&["-shared", "-fPIC"], flags].concat());
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env("LD_LIBRARY_PATH", &self.driver);
        command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command
    }

    pub fn run(&self, command: &[&str]) -> Output {
        self.command(command[0]).args(&command[1..]).output().unwrap()
    }

    pub fn cuvet(&self, arguments: &[&str]) -> Output {
        self.run(&[&[CUVET], arguments].concat())
    }

    /// Records into `trace.cuvet`.
    pub fn record(&self, command: &[&str]) -> Output {
        self.cuvet(&[&["record", "--"], command].concat())
    }

    /// Runs `command` plainly and then recorded, and checks that it cannot tell.
    pub fn record_unchanged(&self, command: &[&str]) -> Output {
        let (plain, recorded) = (self.run(command), self.record(command));
        assert_eq!(stdout(&recorded), stdout(&plain), "{command:?}");
        assert_eq!(recorded.status, plain.status, "{command:?}: {}", stderr(&recorded));
        let own_lines =
            |output| Vec::from_iter(stderr(output).lines().filter(|l| !l.starts_with("cuvet:")).map(String::from));
        assert_eq!(own_lines(&recorded), own_lines(&plain), "{command:?}");
        recorded
    }

    /// A command under the shim without the launcher, which records into the folder `spools`.
    pub fn preloaded(&self, program: &str) -> Command {
        let mut command = self.command(program);
        command.env("LD_PRELOAD", stdout(&self.cuvet(&["shim-path"])).trim()).env("CUVET_OUTPUT", "spools");
        command
    }

    pub fn trace(&self, name: &str) -> Trace {
        let dump = self.cuvet(&["dump", name, "--format", "jsonl", "--facts"]);
        assert!(dump.status.success(), "{}", stderr(&dump));
        let lines = stdout(&dump).lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
        let (facts, calls) = lines.into_iter().partition(|line| line.get("fact").is_some());
        Trace { calls, facts }
    }

    pub fn recorded(&self) -> Trace {
        self.trace("trace.cuvet")
    }

    /// The exit code and the JSON report.
    pub fn analyze(&self, arguments: &[&str]) -> (i32, Value) {
        let analysis = self.cuvet(&[&["analyze", "--format", "json"], arguments].concat());
        let report = serde_json::from_slice(&analysis.stdout).unwrap_or_else(|_| panic!("{}", stderr(&analysis)));
        (analysis.status.code().unwrap(), report)
    }
}

pub struct Trace {
    pub calls: Vec<Value>,
    facts: Vec<Value>,
}

impl Trace {
    pub fn calls_of(&self, function: &str) -> Vec<&Value> {
        self.calls.iter().filter(|call| call["function"] == function).collect()
    }

    /// The details of the facts of one kind.
    pub fn facts(&self, kind: &str) -> Vec<&Value> {
        self.facts.iter().filter(|fact| fact["fact"] == kind).map(|fact| &fact["details"]).collect()
    }

    pub fn is_complete(&self) -> bool {
        self.facts("gap").is_empty()
    }
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}
