//! The count of the bytes that one machine's processes have in an output folder, which `CUVET_MAX_SIZE` limits.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[repr(C)]
struct Counts {
    used: AtomicU64,
    /// The highest limit that a process has run into, or 0.
    reached: AtomicU64,
}

/// A shared mapping of the file `HOST-MACHINE.quota`.
pub struct Quota(*const Counts);

// SAFETY: the mapping holds only atomics.
unsafe impl Sync for Quota {}

impl Quota {
    /// The file that counts the bytes of the spool `HOST-MACHINE-PID-N.spool`.
    pub fn path_for(spool: &Path) -> PathBuf {
        let name = spool.file_name().unwrap_or_default().to_string_lossy();
        spool.with_file_name(format!("{}.quota", name.rsplitn(3, '-').last().unwrap_or_default()))
    }

    /// Makes the file if need be, which any number of processes may do at once. It must belong to the spools' `owner`,
    /// since whoever can shorten it can crash those that map it. Root is exempt, as its scripts give folders away.
    pub fn open(path: &Path, owner: u32) -> io::Result<Self> {
        let mut options = File::options();
        let file =
            options.read(true).write(true).custom_flags(libc::O_CREAT | libc::O_NOFOLLOW).mode(0o600).open(path)?;
        let found = file.metadata()?;
        if found.uid() != owner && owner != 0 {
            return Err(io::Error::from_raw_os_error(libc::EACCES));
        }
        if found.len() < size_of::<Counts>() as u64 {
            // Its block is claimed here, where a full disk is an error and not a SIGBUS, by a byte past the counts.
            std::os::unix::fs::FileExt::write_all_at(&file, &[0], size_of::<Counts>() as u64)?;
        }
        let (length, access) = (size_of::<Counts>(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping, at an address that the kernel picks.
        match unsafe { libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_SHARED, file.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start.cast())),
        }
    }

    /// Counts `bytes` more, if they fit. Once one claim has failed all do, so that the processes stop together.
    pub fn claim(&self, bytes: u64, limit: u64) -> bool {
        let Counts { used, reached } = self.counts();
        let grow = |used: u64| used.checked_add(bytes).filter(|&used| used <= limit);
        let fits = reached.load(Relaxed) < limit && used.fetch_update(Relaxed, Relaxed, grow).is_ok();
        if !fits {
            reached.fetch_max(limit, Relaxed);
        }
        fits
    }

    /// Counts a change that has been made, whatever the limit.
    pub fn add(&self, bytes: i64) {
        let _ = self.counts().used.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_add_signed(bytes)));
    }

    fn counts(&self) -> &Counts {
        // SAFETY: mapped until `self` is dropped, and any bits are valid.
        unsafe { &*self.0 }
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and nothing borrows it.
        unsafe { libc::munmap(self.0.cast_mut().cast(), size_of::<Counts>()) };
    }
}
