//! Host pages behind simulated memory. They cost nothing until they are touched.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};

use crate::error::{Error, Result, ensure};

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// An owned mapping.
pub struct Pages {
    start: u64,
    len: u64,
}

impl Pages {
    pub fn zeroed(len: u64) -> Result<Self> {
        Self::map(0, len, READ_WRITE, ANONYMOUS, -1)
    }

    /// Keeps addresses from all other use, at `hint` if that is free. Touching them crashes.
    pub fn inaccessible(hint: u64, len: u64) -> Result<Self> {
        Self::map(hint, len, libc::PROT_NONE, ANONYMOUS, -1)
    }

    pub fn of_file(file: &File, len: u64) -> Result<Self> {
        Self::map(0, len, READ_WRITE, libc::MAP_SHARED, file.as_raw_fd())
    }

    fn map(hint: u64, len: u64, protection: i32, flags: i32, file: i32) -> Result<Self> {
        // SAFETY: without MAP_FIXED, no existing memory changes.
        let start = unsafe { libc::mmap(hint as _, len as usize, protection, flags, file, 0) };
        ensure(start != libc::MAP_FAILED, Error::OUT_OF_MEMORY)?;
        Ok(Self { start: start as u64, len })
    }

    /// Makes part of the mapping show the start of a file, or nothing.
    pub fn replace(&mut self, offset: u64, len: u64, file: Option<&File>) -> Result {
        assert!(offset <= self.len && len <= self.len - offset);
        let (protection, flags, file) = match file {
            Some(file) => (READ_WRITE, libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::PROT_NONE, ANONYMOUS, -1),
        };
        let start = (self.start + offset) as _;
        // SAFETY: the range lies in this mapping, to which no Rust reference points.
        let mapped = unsafe { libc::mmap(start, len as usize, protection, flags | libc::MAP_FIXED, file, 0) };
        ensure(mapped != libc::MAP_FAILED, Error::OUT_OF_MEMORY)
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn len(&self) -> u64 {
        self.len
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { libc::munmap(self.start as _, self.len as usize) };
    }
}

/// A file in memory, for pages that are mapped twice or by two processes.
pub fn memory_file(len: u64) -> Result<File> {
    let failed = |error| Error::OPERATING_SYSTEM.because(format_args!("cannot create shareable memory: {error}"));
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"cuvet-simgpu".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(failed(std::io::Error::last_os_error()));
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(len).map_err(failed)?;
    Ok(file)
}

/// Whether the process has any mapping at each of these addresses.
pub fn is_mapped(start: u64, len: u64) -> bool {
    // SAFETY: sysconf has no preconditions.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let offset = start % page_size;
    // SAFETY: an asynchronous msync changes nothing; it only fails on a hole.
    let whole = |len: u64| unsafe { libc::msync((start - offset) as _, len as usize, libc::MS_ASYNC) == 0 };
    start != 0 && start.checked_add(len).is_some_and(|end| end <= isize::MAX as u64) && whole(offset + len)
}
