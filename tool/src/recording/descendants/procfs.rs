//! What /proc says of a process.
//!
//! A process without the shim is found by reading this every 10 to 250 ms. Where its mappings cannot be read, as for
//! another user, the sign of CUDA is the driver's `cuda-EvtHandlr` thread; that has not been run on a GPU.

use cuvet_traces::spool::monotonic_ns;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process(pub u32);

pub struct Stat {
    pub name: String,
    pub parent: Process,
    /// Where its code and stack begin, which tells one `exec` from the next.
    pub image: [u64; 3],
    /// A signal has ended it, though it may still be dumping its core or freeing its memory.
    pub is_dying: bool,
    start_ticks: u64,
}

/// Which of the libraries that matter a process has loaded.
#[derive(Clone, Copy, Default)]
pub struct Loaded {
    pub shim: bool,
    pub driver: bool,
    pub runtime: bool,
}

/// Each process, with a number that changes if its id passes to another.
pub fn all() -> impl Iterator<Item = (Process, u64)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((Process(entry.file_name().to_str()?.parse().ok()?), entry.ino())))
}

impl Process {
    /// `None` without /proc, or with that of another process-id namespace.
    pub fn own() -> Option<Self> {
        let own = std::process::id();
        (Path::new("/proc/self").read_link().ok()?.to_str()?.parse() == Ok(own)).then_some(Self(own))
    }

    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    fn text(self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(name)).ok()?).into())
    }

    pub fn stat(self) -> Option<Stat> {
        let text = self.text("stat")?;
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        // By their numbers in proc(5).
        let field = |number: usize| rest.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let (parent, image) = (Process(field(4)? as u32), [field(26)?, field(27)?, field(28)?]);
        const PF_SIGNALED: u64 = 0x400;
        let is_dying = field(9)? & PF_SIGNALED != 0 || rest.starts_with('Z') && field(20)? <= 1;
        Some(Stat { name: name.into(), parent, image, is_dying, start_ticks: field(22)? })
    }

    pub fn command(self) -> Vec<String> {
        self.text("cmdline").unwrap_or_default().split_terminator('\0').map(String::from).collect()
    }

    pub fn variable(self, name: &str) -> Option<String> {
        let environment = self.text("environ")?;
        environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).map(String::from)
    }

    /// `None` if it is another user's, or ends or execs while its mappings are being read.
    pub fn loaded(self) -> Option<Loaded> {
        let maps = fs::read(self.path("maps")).ok()?;
        let (mut loaded, mut is_whole) = (Loaded::default(), false);
        for line in maps.split(|&byte| byte == b'\n') {
            is_whole |= line.ends_with(b"[stack]");
            // `ldconfig` maps libraries only to read them.
            let is_code = line.split(|&byte| byte == b' ').nth(1).is_some_and(|access| access.contains(&b'x'));
            let name = Path::new(OsStr::from_bytes(line)).file_name().unwrap_or_default().as_bytes();
            loaded.shim |= name.starts_with(b"libcuvet.so");
            loaded.driver |= is_code && name.starts_with(b"libcuda.so");
            loaded.runtime |= is_code && name.starts_with(b"libcudart");
        }
        is_whole.then_some(loaded)
    }

    /// Whether it has a thread that NVIDIA's driver starts with a context. Any user may read threads' names.
    pub fn has_driver_thread(self) -> bool {
        let mut threads = self.path("task").read_dir().into_iter().flatten().flatten();
        threads.any(|thread| fs::read(thread.path().join("comm")).is_ok_and(|name| name.starts_with(b"cuda-EvtHandlr")))
    }
}

impl Stat {
    /// On `CLOCK_MONOTONIC`, and never later than the truth.
    pub fn born_ns(&self) -> u64 {
        const TICK_NS: u64 = 10_000_000;
        let (now, mut since_boot) = (monotonic_ns(), libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: `since_boot` is writable.
        unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut since_boot) };
        let since_boot = since_boot.tv_sec as u64 * 1_000_000_000 + since_boot.tv_nsec as u64;
        now.saturating_sub(since_boot.saturating_sub(self.start_ticks * TICK_NS))
    }
}
