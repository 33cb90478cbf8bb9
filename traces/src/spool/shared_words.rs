//! A few numbers in a file that all the processes of one machine map.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::AtomicU64;

/// They start as zeros.
pub struct SharedWords<const N: usize>(*const [AtomicU64; N]);

// SAFETY: the mapping holds only atomics.
unsafe impl<const N: usize> Sync for SharedWords<N> {}

impl<const N: usize> SharedWords<N> {
    /// Makes the file if need be, which any number of processes may do at once. It must belong to the spools' `owner`,
    /// since whoever can shorten it can crash those that map it. Root is exempt, as its scripts give folders away.
    pub fn open(path: &Path, owner: u32) -> io::Result<Self> {
        let mut options = File::options();
        let file =
            options.read(true).write(true).custom_flags(libc::O_CREAT | libc::O_NOFOLLOW).mode(0o600).open(path)?;
        let (found, length) = (file.metadata()?, size_of::<[AtomicU64; N]>());
        if found.uid() != owner && owner != 0 {
            return Err(io::Error::from_raw_os_error(libc::EACCES));
        }
        if found.len() < length as u64 {
            // Its block is claimed here, where a full disk is an error and not a SIGBUS, by a byte past the words.
            file.write_all_at(&[0], length as u64)?;
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the kernel picks.
        match unsafe { libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_SHARED, file.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start.cast())),
        }
    }

    pub fn words(&self) -> &[AtomicU64; N] {
        // SAFETY: mapped until `self` is dropped, and any bits are valid.
        unsafe { &*self.0 }
    }
}

impl<const N: usize> Drop for SharedWords<N> {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and nothing borrows it.
        unsafe { libc::munmap(self.0.cast_mut().cast(), size_of::<[AtomicU64; N]>()) };
    }
}
