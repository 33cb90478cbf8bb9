//! Looks after the spools while the command runs: keeps them small, and tells of trouble when it comes.

use crate::spool_folder::SpoolFolder;
use crate::tell;
use bytesize::ByteSize;
use cuvet_traces::spool::Archiver;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const SHORTEST_REST: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_millis(250);

/// Runs `wait`, and meanwhile the upkeep of `spools` on a thread, which has the signal mask of this one.
pub fn during<T>(spools: &mut SpoolFolder, wait: impl FnOnce() -> T) -> T {
    let enough = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let keeper = std::thread::Builder::new().spawn_scoped(scope, || keep(spools, &enough));
        let keeper = keeper.inspect_err(tell_of_failure);
        let outcome = wait();
        enough.store(true, Ordering::Relaxed);
        if let Ok(keeper) = keeper {
            keeper.thread().unpark();
            let _ = keeper.join();
        }
        outcome
    })
}

fn keep(spools: &mut SpoolFolder, enough: &AtomicBool) {
    let Ok(mut archiver) = Archiver::new(spools.path()).inspect_err(tell_of_failure) else { return };
    let (mut rest, mut told_of_stop, mut told_of_room) = (SHORTEST_REST, false, false);
    loop {
        std::thread::park_timeout(rest);
        if enough.load(Ordering::Relaxed) {
            return;
        }
        if spools.follow() {
            spools.mark_unfinished();
        }
        let started = Instant::now();
        let pass = archiver.pass(enough);
        rest = match pass.chunks_moved {
            // Looking through thousands of quiet spools takes at most a fiftieth of a core.
            0 => (2 * rest).min(LONGEST_REST).max(50 * started.elapsed()),
            _ => SHORTEST_REST,
        };
        pass.failure.iter().for_each(tell_of_failure);
        if let Some((pid, reason)) = pass.stopped.filter(|_| !told_of_stop) {
            told_of_stop = true;
            tell(format_args!("warning: process {pid} runs on, but is no longer recorded: {reason}"));
        }
        if let Some(free) = free_bytes(spools.path()).filter(|&free| free < pass.bytes && !told_of_room) {
            told_of_room = true;
            tell(format_args!(
                "warning: the recording in {} takes {}, and its disk has {} left; --max-size sets a limit",
                spools.name().display(),
                ByteSize(pass.bytes),
                ByteSize(free)
            ));
        }
    }
}

/// `None` also if the file system does not say.
fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(folder).ok().filter(|disk| disk.blocks() > 0)?;
    Some(disk.blocks_available().saturating_mul(disk.fragment_size()))
}

fn tell_of_failure(cause: &std::io::Error) {
    tell(format_args!(
        "warning: cannot compress the recording while the command runs, so it takes about 100 bytes a call until then: \
         {cause}"
    ));
}
