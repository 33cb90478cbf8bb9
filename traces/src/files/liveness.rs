//! Tells whether a spool's process is running on this machine.

use crate::spool::monotonic_ns;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn has_mapped(spool: &Path, pid: u32) -> bool {
    let (Ok(path), Ok(maps)) = (spool.canonicalize(), std::fs::read(format!("/proc/{pid}/maps"))) else { return false };
    maps.split(|&byte| byte == b'\n').any(|line| line.ends_with(path.as_os_str().as_bytes()))
}

/// The present on `CLOCK_MONOTONIC`, if the process has this very file mapped and is not suspended.
pub fn running_at(spool: &Path, pid: u32) -> Option<u64> {
    let (now, has_spool) = (monotonic_ns(), has_mapped(spool, pid));
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let state = stat.rsplit(|&byte| byte == b')').next()?.get(1)?;
    (has_spool && !state.eq_ignore_ascii_case(&b't')).then_some(now)
}
