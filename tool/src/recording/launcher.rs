//! Runs a command so that it cannot tell that cuvet stands between it and its caller: it gets the caller's signal
//! state and descriptors, and signals meant for it reach it.

use super::descendants::Descendants;
use super::signal_witness::Witness;
use cuvet_traces::Ending;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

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

pub struct Launched {
    pid: i32,
    witness: Option<Witness>,
    /// The first signal that asked the job to stop.
    pub interruption: Option<i32>,
}

/// Starts `command`. From here on signals do not end cuvet, which must outlive the command to pack its trace.
pub fn start(mut command: Command) -> io::Result<Launched> {
    let mask = awaited().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: installs no handler. While SIGCHLD is ignored, the kernel keeps no exit status.
    let sigchld = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let inherited = INHERITED.get().copied().unwrap_or(Inherited { sigpipe: libc::SIG_DFL, closed: [false; 3] });
    let launcher = std::process::id();
    let words = Vec::from_iter([command.get_program()].into_iter().chain(command.get_args()).map(OsString::from));
    let witness = Witness::start(&words).ok();
    let reset_witness = witness.as_ref().map(Witness::resetter);
    // SAFETY: between `fork` and `exec` this makes only system calls.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on, and whoever sends it means the command.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if std::os::unix::process::parent_id() != launcher {
                libc::raise(libc::SIGKILL);
            }
            // What the witness has seen so far came too early for this process.
            reset_witness.iter().for_each(|reset| reset());
            libc::signal(libc::SIGCHLD, sigchld);
            libc::signal(libc::SIGPIPE, inherited.sigpipe);
            (0..).zip(inherited.closed).filter(|(_, closed)| *closed).for_each(|(number, _)| _ = libc::close(number));
            Ok(mask.thread_set_mask()?)
        })
    };
    Ok(Launched { pid: command.spawn()?.id() as i32, witness, interruption: None })
}

impl Launched {
    /// Waits for the command, and passes on the signals that were sent to cuvet in its place. Gives `None` if the
    /// wait is `enough` first.
    pub fn wait(&mut self, descendants: &mut Descendants, enough: impl Fn() -> bool) -> Option<Ending> {
        while !enough() {
            if let Some(ending) = descendants.reap(Some(self.pid as u32)) {
                self.witness = None;
                return Some(ending);
            }
            if let Some(info) = take_signal(awaited().as_ref(), descendants.watch()) {
                self.interruption =
                    self.interruption.or(Some(info.si_signo).filter(|&it| Ending::Signal(it).was_asked_to_stop()));
                self.relay(&info);
            }
        }
        None
    }

    fn relay(&mut self, info: &libc::siginfo_t) {
        let (signal, own) = (info.si_signo, std::process::id() as i32);
        // SAFETY: these only ask, and the sender is used only if a process sent the signal.
        let (sender, session, own_group, its_group) =
            unsafe { (info.si_pid(), libc::getsid(0), libc::getpgid(0), libc::getpgid(self.pid)) };
        let is_from_kernel = info.si_code > libc::SI_USER;
        if signal == libc::SIGCHLD || !is_from_kernel && [self.pid, own].contains(&sender) {
            return;
        }
        let is_for_cuvet_alone = match is_from_kernel {
            // The terminal signals the whole group, except that a hang-up goes to the session's leader.
            true => signal == libc::SIGHUP && session == own,
            false => !self.was_sent_to_job(signal, sender),
        };
        let target = if is_for_cuvet_alone {
            self.pid
        } else if its_group == own_group {
            return;
        } else if own_group == own && its_group == self.pid {
            // It has made a group of its own, as `timeout` does, where without cuvet it would have led this one.
            -its_group
        } else if is_from_kernel {
            return;
        } else {
            self.pid
        };
        // SAFETY: the command is not yet collected, so its id is still its own.
        unsafe { libc::kill(target, signal) };
    }

    fn was_sent_to_job(&mut self, signal: i32, sender: i32) -> bool {
        let answer = self.witness.as_mut().map(|witness| witness.saw(signal, sender));
        if let Some(Err(_)) = answer {
            self.witness = None;
        }
        let was_sent = matches!(answer, Some(Ok(true)));
        // `timeout` signals its child and then the group, and the two are one. Real-time signals never merge.
        if let (true, Ok(signal)) = (was_sent, Signal::try_from(signal)) {
            take_signal(SigSet::from(signal).as_ref(), Duration::ZERO);
        }
        was_sent
    }
}

fn take_signal(signals: &libc::sigset_t, patience: Duration) -> Option<libc::siginfo_t> {
    let patience = libc::timespec { tv_sec: patience.as_secs() as i64, tv_nsec: patience.subsec_nanos().into() };
    // SAFETY: `info` is a plain C structure, and writable.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::sigtimedwait(signals, &mut info, &patience) > 0).then_some(info)
    }
}

/// Lets a further Ctrl-C end cuvet, but not the one that ended the command.
pub fn allow_interruption() {
    // SAFETY: installs no handler. Ignoring a signal discards it if it is pending.
    unsafe { libc::signal(libc::SIGINT, libc::signal(libc::SIGINT, libc::SIG_IGN)) };
    let _ = SigSet::from(Signal::SIGINT).thread_unblock();
}
