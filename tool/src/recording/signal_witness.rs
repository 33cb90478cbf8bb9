//! Tells a signal to `record` alone from one that the command got too. Nothing in the signal says which it is.
//!
//! The witness is an idle process that looks like the command to a sender: it has the same process group and cgroup,
//! and the command's words on its command line. If it gets the signal, so did the command.

use anyhow::Result;
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

/// systemd and Slurm signal a job's processes one after another.
const GRACE: Duration = Duration::from_millis(100);
/// How late `record` may ask of a signal, and the witness answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// In the place of a question, which is a signal and its sender: forget all signals so far.
const RESET: [u32; 2] = [0, 0];
/// Started through this, the witness is no `cuvet` to `pidof` or `killall`.
const LOADER: &str =
    if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };

pub struct Witness {
    socket: UnixStream,
    pid: i32,
}

impl Witness {
    pub fn start(command: &[OsString]) -> io::Result<Self> {
        let cuvet = Path::new("/proc").join(Path::new("/proc/self").read_link()?).join("exe");
        let spawn = |words: &[&Path]| {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(PATIENCE))?;
            let mut witness = Command::new(words[0]);
            witness.args(&words[1..]).args(["signal-witness", "--"]).args(command).stderr(Stdio::null());
            witness.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
            // SAFETY: between `fork` and `exec` this makes one system call.
            unsafe { witness.pre_exec(|| Ok(SigSet::all().thread_set_mask()?)) };
            witness.spawn().map(|child| Self { socket: ours, pid: child.id() as i32 })
        };
        let has_loader = Path::new(LOADER).canonicalize().is_ok_and(|loader| {
            std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains(&*loader.to_string_lossy()))
        });
        if has_loader { spawn(&[LOADER.as_ref(), &cuvet]) } else { spawn(&[&cuvet]) }
    }

    /// A function for between `fork` and `exec`, which returns when the witness has forgotten all signals so far.
    pub fn resetter(&self) -> impl Fn() + use<> {
        let socket = self.socket.as_raw_fd();
        // SAFETY: the buffers have the lengths given.
        move || unsafe {
            libc::send(socket, RESET.as_ptr().cast(), size_of_val(&RESET), libc::MSG_NOSIGNAL);
            libc::recv(socket, [0u8].as_mut_ptr().cast(), 1, 0);
        }
    }

    /// Whether it has just had `signal` from `sender`, or has within the grace period.
    pub fn saw(&mut self, signal: i32, sender: i32) -> io::Result<bool> {
        self.socket.write_all([signal, sender].map(i32::to_ne_bytes).as_flattened())?;
        let mut answer = [0];
        self.socket.read_exact(&mut answer).map(|()| answer == [1])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // SAFETY: while `waitpid` gives 0 the process is an uncollected child, and its id is still its own.
        unsafe {
            if libc::waitpid(self.pid, std::ptr::null_mut(), libc::WNOHANG) == 0 {
                libc::kill(self.pid, libc::SIGKILL);
                libc::waitpid(self.pid, std::ptr::null_mut(), 0);
            }
        }
    }
}

/// The witness's own `main`. It ends with `record`, which holds the other end of its standard input.
pub fn run() -> Result<ExitCode> {
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK)?;
    let mut seen = HashMap::new();
    let collect = |seen: &mut HashMap<_, Instant>| {
        while let Ok(Some(info)) = signals.read_signal() {
            seen.insert([info.ssi_signo, info.ssi_pid], Instant::now());
        }
        seen.retain(|_, when| when.elapsed() < PATIENCE);
    };
    loop {
        let [is_asked, _] = readable([libc::STDIN_FILENO, signals.as_raw_fd()], None);
        collect(&mut seen);
        if is_asked {
            let mut question = [[0; 4]; 2];
            io::stdin().read_exact(question.as_flattened_mut())?;
            let (signal, since) = (question.map(u32::from_ne_bytes), Instant::now());
            seen.retain(|_, _| signal != RESET);
            while signal != RESET && !seen.contains_key(&signal) && since.elapsed() < GRACE {
                readable([signals.as_raw_fd()], Some(GRACE.saturating_sub(since.elapsed())));
                collect(&mut seen);
            }
            io::stdout().write_all(&[seen.remove(&signal).is_some().into()])?;
            io::stdout().flush()?;
        }
    }
}

fn readable<const N: usize>(descriptors: [i32; N], patience: Option<Duration>) -> [bool; N] {
    let mut polled = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    // SAFETY: the array has the length given.
    unsafe { libc::poll(polled.as_mut_ptr(), N as _, patience.map_or(-1, |it| it.as_millis() as i32 + 1)) };
    polled.map(|it| it.revents != 0)
}
