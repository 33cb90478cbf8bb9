//! The count of the bytes that one machine's processes have in an output folder, which `CUVET_MAX_SIZE` limits.

use super::shared_words::SharedWords;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

/// The file `HOST-MACHINE.quota`: the bytes that are used, and the highest limit that a process has run into, or 0.
pub struct Quota(SharedWords<2>);

impl Quota {
    /// The file that counts the bytes of the spool `HOST-MACHINE-PID-N.spool`.
    pub fn path_for(spool: &Path) -> PathBuf {
        let name = spool.file_name().unwrap_or_default().to_string_lossy();
        spool.with_file_name(format!("{}.quota", name.rsplitn(3, '-').last().unwrap_or_default()))
    }

    /// Makes the file if need be. It must belong to the spools' `owner`.
    pub fn open(path: &Path, owner: u32) -> io::Result<Self> {
        SharedWords::open(path, owner).map(Self)
    }

    /// Counts `bytes` more, if they fit. Once one claim has failed all do, so that the processes stop together.
    pub fn claim(&self, bytes: u64, limit: u64) -> bool {
        let [used, reached] = self.0.words();
        let grow = |used: u64| used.checked_add(bytes).filter(|&used| used <= limit);
        let fits = reached.load(Relaxed) < limit && used.fetch_update(Relaxed, Relaxed, grow).is_ok();
        if !fits {
            reached.fetch_max(limit, Relaxed);
        }
        fits
    }

    /// Counts a change that has been made, whatever the limit.
    pub fn add(&self, bytes: i64) {
        let [used, _] = self.0.words();
        let _ = used.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_add_signed(bytes)));
    }
}
