//! Counts the captures that are open, for the few calls of the layers that would invalidate one on any thread.

use crate::hooks::driver::{as_shim, is_capturing, is_querying};
use std::sync::RwLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

static OPEN: AtomicU64 = AtomicU64::new(0);
/// Read during such a call, so that no capture begins then.
static BEGINNING: RwLock<()> = RwLock::new(());

/// Not in a forked child, which may have inherited the lock.
fn is_own_process() -> bool {
    static OWNER: AtomicU32 = AtomicU32::new(0);
    let pid = std::process::id();
    OWNER.compare_exchange(0, pid, SeqCst, SeqCst).err().is_none_or(|owner| owner == pid)
}

pub fn begin(call: impl FnOnce() -> u32) -> u32 {
    if is_querying() || !is_own_process() {
        return call();
    }
    let lock = BEGINNING.write();
    OPEN.fetch_add(1, SeqCst);
    drop(lock);
    let code = call();
    OPEN.fetch_sub((code != 0).into(), SeqCst);
    code
}

/// A capture that has been invalidated ends with an error.
pub fn end(stream: u64, call: impl FnOnce() -> u32) -> u32 {
    let is_open = || !is_querying() && as_shim(|| is_capturing(stream)) == Some(true);
    let (was_open, code) = (is_open(), call());
    if was_open && !is_open() {
        _ = OPEN.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
    code
}

pub fn any_is_open() -> bool {
    OPEN.load(SeqCst) > 0
}

/// Runs `work` only if no capture is open.
pub fn between<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _lock = is_own_process().then(|| BEGINNING.read())?;
    (!any_is_open()).then(work)
}
