//! Runs a command so that it cannot tell that cuvet stands between it and its caller: it gets the caller's signal
//! state and descriptors, signals meant for it reach it, and its end becomes cuvet's.

use cuvet_traces::Ending;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};
use std::sync::OnceLock;

/// These act on cuvet itself: a shell sends them to the whole job, and must see cuvet stop.
const JOB_CONTROL: [Signal; 4] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGCONT];

/// What Rust's start-up code changes before `main`.
#[derive(Clone, Copy)]
struct Inherited {
    sigpipe: libc::sighandler_t,
    closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn remember() {
        // SAFETY: no handler is installed, and the descriptors are only asked about.
        INHERITED.get_or_init(|| unsafe {
            let closed = [0, 1, 2].map(|descriptor| libc::fcntl(descriptor, libc::F_GETFD) == -1);
            Inherited { sigpipe: libc::signal(libc::SIGPIPE, libc::SIG_IGN), closed }
        });
    }
    remember
};

fn awaited() -> SigSet {
    let mut signals = SigSet::all();
    JOB_CONTROL.into_iter().for_each(|signal| signals.remove(signal));
    signals
}

/// Starts `command`. From here on signals do not end cuvet, which must outlive the command to pack its trace.
pub fn start(mut command: Command) -> io::Result<Child> {
    let mask = awaited().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: installs no handler. While SIGCHLD is ignored, the kernel keeps no exit status.
    let sigchld = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let inherited = INHERITED.get().copied().unwrap_or(Inherited { sigpipe: libc::SIG_DFL, closed: [false; 3] });
    let launcher = std::process::id();
    // SAFETY: between `fork` and `exec` this makes only system calls.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on, and whoever sends it means the command.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if std::os::unix::process::parent_id() != launcher {
                libc::raise(libc::SIGKILL);
            }
            libc::signal(libc::SIGCHLD, sigchld);
            libc::signal(libc::SIGPIPE, inherited.sigpipe);
            (0..).zip(inherited.closed).filter(|(_, closed)| *closed).for_each(|(number, _)| _ = libc::close(number));
            Ok(mask.thread_set_mask()?)
        })
    };
    command.spawn()
}

/// Waits for the child, and passes on the signals that were sent to cuvet in its place.
pub fn wait(child: &mut Child) -> io::Result<Ending> {
    let pid = child.id() as i32;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status.signal().map_or(Ending::Exit(status.code().unwrap_or(0)), Ending::Signal));
        }
        // SAFETY: `info` is writable, and the child is not yet collected, so its id is still its own.
        unsafe {
            let mut info = std::mem::zeroed();
            let signal = libc::sigwaitinfo(awaited().as_ref(), &mut info);
            // The terminal signals the whole group itself, except that a hang-up goes to the session's leader alone.
            let from_another_process = info.si_code <= libc::SI_USER && info.si_pid() != pid;
            let hung_up = signal == libc::SIGHUP && info.si_code > 0 && libc::getsid(0) == libc::getpid();
            if signal > 0 && signal != libc::SIGCHLD && (from_another_process || hung_up) {
                libc::kill(pid, signal);
            }
        }
    }
}

/// Lets a further Ctrl-C end cuvet, but not the one that ended the command.
pub fn allow_interruption() {
    // SAFETY: installs no handler. Ignoring a signal discards it if it is pending.
    unsafe { libc::signal(libc::SIGINT, libc::signal(libc::SIGINT, libc::SIG_IGN)) };
    let _ = SigSet::from(Signal::SIGINT).thread_unblock();
}

/// The exit code of a command that exited; if a signal ended it, the same signal ends cuvet here.
pub fn end_as(ending: Ending) -> ExitCode {
    match ending {
        Ending::Exit(code) => ExitCode::from(code as u8),
        Ending::Signal(signal) => {
            // SAFETY: installs no handler, and `only` is a valid set. Real-time signals have no `Signal`.
            unsafe {
                let mut only = *SigSet::empty().as_ref();
                libc::sigaddset(&mut only, signal);
                // A core dump of cuvet would replace the command's.
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::signal(signal, libc::SIG_DFL);
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
                libc::raise(signal);
            }
            ExitCode::from(128 + signal as u8)
        }
        _ => ExitCode::FAILURE,
    }
}
