//! Whole pages for the heap: from the kernel, or from the reserve once that has none to give.

use crate::arch::{LARGEST_PAGE, page_size};
use crate::host;
use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};

/// The pages of one word of [`TAKEN`], and so the most that the reserve gives at once.
const GROUP_PAGES: usize = u64::BITS as usize;
const GROUPS: usize = 4;

/// With a page to spare, since it begins at the first page boundary.
const RESERVE_BYTES: usize = (GROUPS * GROUP_PAGES + 1) * LARGEST_PAGE;

struct Reserve(UnsafeCell<[u8; RESERVE_BYTES]>);

// SAFETY: `TAKEN` gives each page to one owner at a time.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_BYTES]));
static TAKEN: [AtomicU64; GROUPS] = [const { AtomicU64::new(0) }; GROUPS];

/// Null if even the reserve has no room.
pub fn map(bytes: usize) -> *mut u8 {
    let _errno = host::SavedErrno::new();
    host::map_pages(bytes, 0).map(<*mut _>::cast).unwrap_or_else(|| {
        crate::spool::process::stop_for_lack_of_memory();
        from_reserve(bytes.div_ceil(page_size())).unwrap_or(null_mut())
    })
}

/// # Safety
/// `start` came from [`map`], for as many bytes, and is not used again.
pub unsafe fn unmap(start: *mut u8, bytes: usize) {
    let page = (start as usize).wrapping_sub(reserve() as usize) / page_size();
    if let Some(taken) = TAKEN.get(page / GROUP_PAGES) {
        taken.fetch_and(!(run_of(bytes.div_ceil(page_size())) << (page % GROUP_PAGES)), Ordering::Release);
    } else {
        let _errno = host::SavedErrno::new();
        // SAFETY: by the caller's promise.
        unsafe { libc::munmap(start.cast(), bytes) };
    }
}

#[cold]
fn from_reserve(pages: usize) -> Option<*mut u8> {
    let last_start = GROUP_PAGES.checked_sub(pages)?;
    let mut places = (0..GROUPS).flat_map(|group| (0..=last_start).map(move |start| (group, start)));
    let (group, start) = places.find(|&(group, start)| {
        let run = run_of(pages) << start;
        let take = |taken| (taken & run == 0).then_some(taken | run);
        TAKEN[group].fetch_update(Ordering::Acquire, Ordering::Relaxed, take).is_ok()
    })?;
    Some(reserve().wrapping_add((group * GROUP_PAGES + start) * page_size()))
}

fn reserve() -> *mut u8 {
    RESERVE.0.get().cast::<u8>().map_addr(|address| address.next_multiple_of(page_size()))
}

fn run_of(pages: usize) -> u64 {
    u64::MAX >> (GROUP_PAGES - pages)
}
