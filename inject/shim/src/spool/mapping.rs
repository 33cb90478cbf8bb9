//! A part of the spool, mapped shared: what is stored there outlives the process, however it dies.

use crate::arch::{self, HUGE_PAGE};
use cuvet_traces::spool::PAGE;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The page cache takes pages no larger than one write. In `.bss`, all of these are the kernel's one page of zeros.
#[unsafe(link_section = ".bss.zeros")]
static ZEROS: [u8; HUGE_PAGE] = [0; HUGE_PAGE];

pub struct Mapping {
    start: *mut u8,
    length: usize,
    /// The address and length of all that is mapped, which may be more.
    window: (*mut libc::c_void, usize),
}

// SAFETY: through a shared reference, only atomics and `overwrite` reach the memory.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Writes `length` bytes at `offset`, `contents` and then zeros, and maps them.
    ///
    /// Every block is claimed here, where a full disk is an error and not a SIGBUS.
    pub fn extend(file: &File, offset: u64, length: usize, contents: &[u8]) -> io::Result<Self> {
        assert!(length >= PAGE);
        check_size_limit(offset + length as u64)?;
        if length >= HUGE_PAGE {
            // SAFETY: only grows an open file. It spares the write below claiming each block, so it may as well fail.
            unsafe { libc::fallocate(file.as_raw_fd(), 0, offset as i64, length as i64) };
        }
        // Pages that are not written first cost three times as much to map.
        file.write_all_at(contents, offset)?;
        for done in (contents.len()..length).step_by(ZEROS.len()) {
            file.write_all_at(&ZEROS[..ZEROS.len().min(length - done)], offset + done as u64)?;
        }
        // A part that straddles two page tables takes a fault for each page. The kernel aligns a whole huge page.
        // Any other mapping begins at a page of the machine's, which may be larger than the spool's.
        let unit = if length < HUGE_PAGE / 8 { arch::page_size() } else { HUGE_PAGE };
        let lead = offset as usize % unit;
        let mapped = unit.max(lead + length);
        let (access, from) = (libc::PROT_READ | libc::PROT_WRITE, offset as i64 - lead as i64);
        // SAFETY: a new mapping, at an address that the kernel picks.
        match unsafe { libc::mmap(null_mut(), mapped, access, libc::MAP_SHARED, file.as_raw_fd(), from) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            base => Ok(Self { start: base.cast::<u8>().wrapping_add(lead), length, window: (base, mapped) }),
        }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this long, and borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }

    #[inline(always)]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < PAGE);
        // SAFETY: aligned and inside the mapping's first page.
        unsafe { AtomicU64::from_ptr(self.start.add(offset).cast()) }
    }

    #[inline(always)]
    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4) && offset < PAGE);
        // SAFETY: aligned and inside the mapping's first page.
        unsafe { AtomicU32::from_ptr(self.start.add(offset).cast()) }
    }

    #[inline(always)]
    pub fn last_words(&self) -> &[AtomicU64; 2] {
        // SAFETY: aligned and inside the mapping, which is whole pages.
        unsafe { &*self.start.add(self.length).cast::<[AtomicU64; 2]>().sub(1) }
    }

    /// Stores whole words, one at a time.
    pub fn overwrite(&self, offset: usize, bytes: &[u8]) {
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            self.word(offset + 8 * index).store(u64::from_ne_bytes(*word), std::sync::atomic::Ordering::Release);
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and nothing borrows it.
        unsafe { libc::munmap(self.window.0, self.window.1) };
    }
}

/// Growing a file past `ulimit -f` would kill the program with SIGXFSZ.
pub fn check_size_limit(size: u64) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if size > limit.rlim_cur { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}
